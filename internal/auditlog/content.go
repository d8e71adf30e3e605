package auditlog

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	bufferSize = 64 << 10
	// headSize is how much of a log's start is looked at to say what the log is, if it has no event.
	headSize  = 512
	gzipMagic = "\x1f\x8b"
)

// reading is one pass over the content of one log.
type reading struct {
	log    string
	tally  *tally
	folded folding
	// events counts audit events, otherObjects any other JSON objects, and otherLines what is not JSON.
	events, otherObjects, otherLines int
}

// readContent adds the events of one log to a tally. It returns the reasons why any part is not covered.
func readContent(content io.Reader, log string, sums *tally) []string {
	text, err := decode(content)
	if err != nil {
		return []string{explain(err)}
	}
	s := newScanner(text)
	s.more()
	head := bytes.Clone(s.unread[:min(len(s.unread), headSize)])
	pass := reading{log: log, tally: sums}
	pass.readAll(s)
	return pass.gaps(head, s.err)
}

// decode unpacks gzip, and turns text with a byte order mark into UTF-8 without one.
func decode(content io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(content, bufferSize)
	magic, err := buffered.Peek(len(gzipMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	content = buffered
	if string(magic) == gzipMagic {
		content, err = gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
	}
	return transform.NewReader(content, unicode.BOMOverride(transform.Nop)), nil
}

func (r *reading) readAll(s *scanner) {
	for {
		found, otherLines := s.nextObject()
		r.otherLines += otherLines
		if !found {
			return
		}
		lineBreaks := s.lineBreaks
		r.readObject(s, true)
		if !s.damaged {
			continue
		}
		// A log that is still being written often ends in the middle of its last line, which is no loss.
		isCutLastLine := !s.more() && s.lineBreaks == lineBreaks
		if !isCutLastLine {
			r.otherLines++
		}
		s.resume()
	}
}

// readObject reads an event or, if mayBeBatch, an EventList as the webhook backend sends it.
func (r *reading) readObject(s *scanner, mayBeBatch bool) {
	var request event
	isBatch := false
	s.expectObject()
	s.members(func(name []byte) {
		if mayBeBatch && string(name) == "items" {
			isBatch = true
			s.elements(func() { r.readObject(s, false) })
			return
		}
		request.readMember(s, name)
	})
	switch {
	case s.damaged, isBatch:
	case request.complete():
		r.events++
		r.tally.add(&request, r.log, &r.folded)
	default:
		r.otherObjects++
	}
}

// gaps says what the pass has not covered. head is the start of the text, and end is the error that ended it.
func (r *reading) gaps(head []byte, end error) []string {
	var reasons []string
	skipped := r.otherObjects + r.otherLines
	switch {
	case r.events > 0 && skipped > 0:
		reasons = append(reasons, fmt.Sprintf("skipped %d of %d entries as damaged or not audit events: "+
			"give the log as kube-apiserver wrote it", skipped, skipped+r.events))
	case r.events == 0 && errors.Is(end, io.EOF):
		reasons = append(reasons, "no audit event was found: "+r.whyNoEvent(head))
	}
	if !errors.Is(end, io.EOF) {
		reasons = append(reasons, explain(end))
	}
	if r.folded.tokens {
		reasons = append(reasons, tooManyTokens)
	}
	if r.folded.callers {
		reasons = append(reasons, tooManyCallers)
	}
	return reasons
}

func (r *reading) whyNoEvent(head []byte) string {
	isControl := func(char rune) bool { return char < '\t' }
	switch {
	case len(bytes.TrimSpace(head)) == 0 && r.otherObjects+r.otherLines == 0:
		return "the log is empty. Check that the API server's audit policy logs requests at level Metadata"
	case bytes.Contains(head, []byte(" AUDIT: ")):
		return "the log has the legacy text format, which names no credentials. " +
			"Run kube-apiserver with --audit-log-format=json"
	case bytes.ContainsFunc(head, isControl):
		return "the content is binary. Unpack it, unless it is gzipped once, and save it as UTF-8"
	case r.otherObjects > 0:
		return "its JSON objects lack user or requestReceivedTimestamp. " +
			"If a log service has wrapped the events, take them out, as with jq"
	default:
		return "it holds no whole JSON object. Give the file that kube-apiserver's --audit-log-path names"
	}
}

// explain says why a log could not be read to its end.
func explain(err error) string {
	var corrupt flate.CorruptInputError
	var ofPath *fs.PathError
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return "reading was stopped before the end of the log"
	case errors.Is(err, io.ErrUnexpectedEOF):
		return "the gzip data is cut short, so later events are missing: copy the log again"
	case errors.Is(err, gzip.ErrHeader):
		return "a part of it is not gzip data, and was not read: give gzipped and plain logs as separate files"
	case errors.Is(err, gzip.ErrChecksum), errors.As(err, &corrupt):
		return "the gzip data is damaged, so events may be missing or wrong: copy the log again"
	case errors.As(err, &ofPath): // The Gap already has the path.
		return "it cannot be read: " + ofPath.Err.Error()
	default:
		return "it cannot be read: " + err.Error()
	}
}
