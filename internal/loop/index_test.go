package loop

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestPropertyAnIndexAgreesWithAPlainMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var index Index[int, int]
		model, small := map[int]int{}, rapid.IntRange(0, 3)
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				key, value := small.Draw(t, "key"), small.Draw(t, "value")
				index.Set(key, value)
				model[value] = key
			},
			"delete": func(t *rapid.T) {
				value := small.Draw(t, "value")
				index.Delete(value)
				delete(model, value)
			},
			"": func(t *rapid.T) {
				for value := range 4 {
					wantKey, wantFound := model[value]
					if key, found := index.KeyOf(value); key != wantKey || found != wantFound {
						t.Fatalf("%d is filed under %d (%t), want %v", value, key, found, model)
					}
					for key := range 4 {
						if slices.Contains(index.Under(key), value) != (wantFound && key == wantKey) {
							t.Fatalf("%v are under %d, want %v", index.Under(key), key, model)
						}
					}
				}
				if len(index.values) > len(model) {
					t.Fatalf("it keeps keys with no value: %v", index.values)
				}
			},
		})
	})
}
