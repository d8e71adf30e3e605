package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/printable"
)

// MaxNames is how many namespaces or clusters a message names before it only counts the rest.
const MaxNames = 50

// Say prints one line. It escapes the line, so the arguments may hold text from a cluster.
// It reports no error, since a closed output must not stop a command halfway through its writes.
func Say(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(out, printable.Line(fmt.Sprintf(format, args...)))
}

// Abridge joins the first few items, and counts the rest.
func Abridge(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}

// Day returns the date in UTC, or "" for the zero time.
func Day(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.DateOnly)
}
