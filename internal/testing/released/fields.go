package released

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// ExpectFieldsKept fails the test if the JSON of Output lacks a field that is pinned for a command line,
// such as "status" or "status --fleet-namespaces".
func ExpectFieldsKept[Output any](t testing.TB, commandLine string) {
	t.Helper()
	all := Missing(t, "fields", nil)
	ofOthers := slices.DeleteFunc(slices.Clone(all), func(line string) bool {
		return strings.HasPrefix(line, commandLine+" .")
	})
	if len(ofOthers) == len(all) {
		t.Errorf("no JSON field is pinned for %q", commandLine)
	}
	ExpectKept(t, "fields", slices.Concat(ofOthers, jsonFields(commandLine+" ", reflect.TypeFor[Output]())))
}

// jsonFields returns a line for each field, with its path, its type, and any omitempty or omitzero on the way to it.
func jsonFields(path string, of reflect.Type) (lines []string) {
	switch {
	case of == reflect.TypeFor[time.Time]():
		return []string{path + " time"}
	case of.Kind() == reflect.Pointer:
		return jsonFields(path, of.Elem())
	case of.Kind() == reflect.Slice:
		return jsonFields(path+"[]", of.Elem())
	case of.Kind() != reflect.Struct:
		return []string{path + " " + of.Kind().String()}
	}
	for field := range of.Fields() {
		name, omit, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && name == "":
			// JSON has the fields of an embedded struct among those of the outer struct.
			lines = append(lines, jsonFields(path, field.Type)...)
		case field.IsExported() && name != "-":
			for _, line := range jsonFields(path+"."+cmp.Or(name, field.Name), field.Type) {
				lines = append(lines, strings.TrimSpace(line+" "+omit))
			}
		}
	}
	return lines
}
