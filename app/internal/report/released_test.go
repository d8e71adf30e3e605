package report

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/testing/released"
)

func TestReleasedJSONFields(t *testing.T) {
	released.ExpectKept(t, "fields", slices.Concat(
		jsonFields("status ", reflect.TypeFor[status]()),
		jsonFields("legacy-tokens ", reflect.TypeFor[legacyReport]()),
	))
}

// jsonFields returns a line with the path, the type and any omitempty of each field.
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
		if name == "" {
			continue
		}
		for _, line := range jsonFields(path+"."+name, field.Type) {
			lines = append(lines, strings.TrimSpace(line+" "+omit))
		}
	}
	return lines
}
