package app

import (
	"slices"
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func FuzzControllers(f *testing.F) {
	for _, seed := range []string{"*", "*,-tokencleaner", "tokencleaner,-token-cleaner-controller", "--,-*,"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		items := strings.Split(list, ",")
		named, all, errs := parseControllers(items, table())
		for _, err := range errs {
			expect.Error(t, err, "--controllers: ")
		}
		if len(errs) > 0 {
			return
		}
		// Order plays no part, and nothing is on that was not asked for.
		slices.Reverse(items)
		reversed, _, _ := parseControllers(items, table())
		expect.Equal(t, "in reverse", reversed, named)
		expect.Equal(t, "all", all, strings.Contains(list, "*"))
		for _, d := range table() {
			if named[d.name] && !strings.Contains(list, d.name) && !strings.Contains(list, d.alias) {
				t.Fatalf("%q turns on %s", list, d.name)
			}
		}
	})
}
