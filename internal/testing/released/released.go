// Package released pins what the releases offer to their users. Each file in testdata is one list: subcommands,
// flags, JSON fields, checks, metrics, Event reasons, alerts or chart values. `make verify` fails when a line is no
// longer true.
//
// To pin a new release, run the tests named TestReleased at its commit with -v, and add the new lines that they print.
// hack/released.sh names the releases.
package released

import (
	"embed"
	"slices"
	"strings"
	"testing"
)

//go:embed testdata
var pinned embed.FS

// Missing returns the pinned lines of a kind that are not among current.
func Missing(t testing.TB, kind string, current []string) []string {
	t.Helper()
	content, err := pinned.ReadFile("testdata/" + kind + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(string(content)), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(current, line) })
}

// ExpectKept fails the test if current lacks a pinned line. It may have more,
// and `go test -v` prints them all.
func ExpectKept(t testing.TB, kind string, current []string) {
	t.Helper()
	t.Logf("the current %s:\n%s", kind, strings.Join(slices.Compact(slices.Sorted(slices.Values(current))), "\n"))
	if missing := Missing(t, kind, current); len(missing) > 0 {
		t.Errorf("users rely on these %s, which are gone or changed: restore them:\n%s",
			kind, strings.Join(missing, "\n"))
	}
}
