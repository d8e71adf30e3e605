// Package printable makes text from a cluster safe to show. It escapes whatever could steer a terminal, reorder its
// text or forge a line. The escapes are those of JSON, so JSON stays valid.
package printable

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Line escapes text that must stay on one line.
func Line(text string) string { return escape(text, func(rune, string) bool { return false }) }

// Lines escapes text whose line breaks are all credkeeper's own.
func Lines(text string) string { return escape(text, func(r rune, _ string) bool { return r == '\n' }) }

// Error returns the text of an error, with a line for each error that errors.Join has joined.
// Any other line break is escaped, since it may come from a server's message.
func Error(err error) string {
	text := err.Error()
	if joined, isJoined := err.(interface{ Unwrap() []error }); isJoined {
		var plain, escaped []string
		for _, part := range joined.Unwrap() {
			plain = append(plain, part.Error())
			escaped = append(escaped, Error(part))
		}
		// fmt.Errorf with several %w has the same method, and a text of its own.
		if text == strings.Join(plain, "\n") {
			return strings.Join(escaped, "\n")
		}
	}
	if cause := errors.Unwrap(err); cause != nil {
		if before, after, quotesCause := strings.Cut(text, cause.Error()); quotesCause {
			return Line(before) + Error(cause) + Line(after)
		}
	}
	return Line(text)
}

// Log returns the output for a logger that makes one write for each entry.
func Log(out io.Writer) io.Writer { return logWriter{out} }

type logWriter struct{ out io.Writer }

func (w logWriter) Write(entry []byte) (int, error) {
	if _, err := io.WriteString(w.out, escape(string(entry), isLogLayout)); err != nil {
		return 0, err
	}
	return len(entry), nil
}

// isLogLayout allows the line break that ends an entry, and klog's layout for a value of several lines:
// each line is indented by a tab, and " >" follows the last. No such line looks like an entry.
func isLogLayout(r rune, following string) bool {
	isIndented := strings.HasPrefix(following, "\t") || strings.HasPrefix(following, " >")
	return r == '\t' || (r == '\n' && (following == "" || isIndented))
}

// escape replaces each character that is not printable, unless isLayout allows it before the text that follows it.
func escape(text string, isLayout func(r rune, following string) bool) string {
	var safe strings.Builder
	safe.Grow(len(text))
	for i, r := range text {
		if unicode.IsPrint(r) || (r <= unicode.MaxASCII && isLayout(r, text[i+1:])) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}
