package cli

import (
	"fmt"
	"io"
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

// Day returns the date in UTC, or "" for the zero time.
func Day(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.DateOnly)
}
