package expect

import (
	"reflect"
	"strings"
	"testing"
)

// Unreachable stops the test if any string or byte slice that can be reached from value holds one of secrets.
func Unreachable[T any](t testing.TB, value T, secrets ...string) {
	t.Helper()
	visitText(reflect.ValueOf(value), map[reflect.Value]bool{}, func(text string) {
		for _, secret := range secrets {
			if strings.Contains(text, secret) {
				t.Fatalf("%T keeps %q", value, secret)
			}
		}
	})
}

func visitText(v reflect.Value, seen map[reflect.Value]bool, visit func(string)) {
	if !v.IsValid() || seen[v] {
		return
	}
	seen[v] = true
	switch v.Kind() {
	case reflect.String:
		visit(v.String())
	case reflect.Pointer, reflect.Interface:
		visitText(v.Elem(), seen, visit)
	case reflect.Struct:
		for i := range v.NumField() {
			visitText(v.Field(i), seen, visit)
		}
	case reflect.Map:
		for key, element := range v.Seq2() {
			visitText(key, seen, visit)
			visitText(element, seen, visit)
		}
	case reflect.Slice, reflect.Array:
		var bytes []byte
		for _, element := range v.Seq2() {
			if element.Kind() == reflect.Uint8 {
				bytes = append(bytes, byte(element.Uint()))
			} else {
				visitText(element, seen, visit)
			}
		}
		visit(string(bytes))
	}
}
