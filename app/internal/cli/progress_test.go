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
