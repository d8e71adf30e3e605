package cli

import (
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestProgressDrawsABarOnATerminal(t *testing.T) {
	var text strings.Builder
	progress := &Progress{out: &text, unit: "namespaces", terminal: true}
	progress.Update(2, 2)
	progress.Update(2, 2)
	progress.End()
	expect.Equal(t, "bar", text.String(), "\r["+strings.Repeat("#", 30)+"] 2 of 2 namespaces\x1b[K\n")
}

func TestProgressPrintsTenStepsOffATerminal(t *testing.T) {
	var text strings.Builder
	progress := NewProgress(&text, "clusters")
	for done := range 995 {
		progress.step(done+1, 995)
	}
	progress.End()
	lines := strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
	expect.Equal(t, "lines", len(lines), 10)
	expect.Equal(t, "last line", lines[9], "995 of 995 clusters")
}

func TestProgressByLeaps(t *testing.T) {
	for name, test := range map[string]struct {
		terminal          bool
		leap, last, total int
		want              string
	}{
		"short work is silent off a terminal": {leap: 10, last: 30, total: 30},
		"a line for each tenth":               {leap: 1, last: 25, total: 100, want: "10 of 100 MB\n20 of 100 MB\n"},
		"an unknown total":                    {leap: 100, last: 2500, want: "1000 MB\n2000 MB\n"},
		"a bar at once on a terminal": {
			terminal: true, leap: 1, last: 1, total: 1, want: "\r[" + strings.Repeat("#", 30) + "] 1 of 1 MB\x1b[K",
		},
		"an empty bar for an unknown total": {
			terminal: true, leap: 7, last: 7, want: "\r[" + strings.Repeat(" ", 30) + "] 7 MB\x1b[K",
		},
	} {
		var text strings.Builder
		progress := &Progress{out: &text, unit: "MB", terminal: test.terminal}
		for done := test.leap; done <= test.last; done += test.leap {
			progress.Advance(done, test.total)
		}
		expect.Equal(t, name, text.String(), test.want)
	}
}
