package auditlog

import (
	"bytes"
	"encoding/json"
	"io"
	"unicode/utf8"
)

// maxString is how many bytes of a JSON string the scanner keeps. It drops the rest.
const maxString = 4 << 10

// scanner walks over JSON and keeps only the strings that it is asked for. It stands in for encoding/json, whose
// decoder holds a whole value in memory, though one event may hold a list of all pods, and which cannot go on after
// a damaged line. Of what it skips, the scanner checks only that strings and brackets are closed.
type scanner struct {
	input  io.Reader
	buffer []byte
	// unread is the part of buffer that is still to be scanned.
	unread []byte
	// err is why the input has ended.
	err error
	// damaged is set when the text stops being JSON. The walk then unwinds without reading further.
	damaged bool
	// atLineStart says that the next byte is the first of its line. The API server starts only events there,
	// so a brace in that place shows that the line before it was cut.
	atLineStart bool
	// lineBreaks counts the line breaks that have been passed.
	lineBreaks int
	// literal is the last string that was kept, with its quotes and escapes.
	literal []byte
}

func newScanner(input io.Reader) *scanner {
	return &scanner{input: input, buffer: make([]byte, bufferSize), atLineStart: true}
}

// more reports whether any input is left, and makes some of it available in unread.
func (s *scanner) more() bool {
	for len(s.unread) == 0 && s.err == nil {
		var count int
		count, s.err = s.input.Read(s.buffer)
		s.unread = s.buffer[:count]
	}
	return len(s.unread) > 0
}

// advance moves past one byte, which must be available.
func (s *scanner) advance() {
	s.atLineStart = s.unread[0] == '\n'
	if s.atLineStart {
		s.lineBreaks++
	}
	s.unread = s.unread[1:]
}

// peek moves past white space and returns the next byte of a value. It returns 0 if the value is damaged or cut.
func (s *scanner) peek() byte {
	for !s.damaged && s.more() {
		next := s.unread[0]
		if next != ' ' && next != '\t' && next != '\r' && next != '\n' {
			return next
		}
		s.advance()
	}
	s.damaged = true
	return 0
}

// accept moves past the next byte if it is the wanted one.
func (s *scanner) accept(wanted byte) bool {
	if s.peek() != wanted {
		return false
	}
	s.advance()
	return true
}

// require moves past the next byte, which must be the wanted one.
func (s *scanner) require(wanted byte) {
	if !s.accept(wanted) {
		s.damaged = true
	}
}

// expectObject lets the next value be an object that starts a line.
func (s *scanner) expectObject() {
	s.peek()
	s.atLineStart = false
}

// members calls visit for each member of an object, and skips a value of any other type. visit must read or skip
// the member's value, after which the name is no longer valid.
func (s *scanner) members(visit func(name []byte)) {
	if s.peek() != '{' || s.atLineStart {
		s.skip()
		return
	}
	s.advance()
	if s.accept('}') {
		return
	}
	for {
		name := s.quoted()
		s.require(':')
		if s.damaged {
			return
		}
		visit(name)
		if !s.accept(',') {
			s.require('}')
			return
		}
	}
}

// elements calls visit for each element of an array, and skips a value of any other type. visit must read or skip
// the element.
func (s *scanner) elements(visit func()) {
	if !s.accept('[') {
		s.skip()
		return
	}
	if s.accept(']') {
		return
	}
	visit()
	for s.accept(',') {
		visit()
	}
	s.require(']')
}

// text reads a string. For a value of any other type it returns "".
func (s *scanner) text() string {
	if s.peek() != '"' {
		s.skip()
		return ""
	}
	return string(s.quoted())
}

// quoted reads and decodes a string, which must come next. The result is valid until the next string is read.
func (s *scanner) quoted() []byte {
	s.require('"')
	s.literal = append(s.literal[:0], '"')
	s.restOfString(maxString)
	content := s.literal[1:]
	if bytes.IndexByte(content, '\\') < 0 && utf8.Valid(content) {
		return content
	}
	var decoded string
	err := json.Unmarshal(append(s.literal, '"'), &decoded)
	if err != nil {
		// An escape is wrong, or was cut at maxString. The start is still worth having.
		before, _, _ := bytes.Cut(content, []byte{'\\'})
		return bytes.ToValidUTF8(before, []byte(string(utf8.RuneError)))
	}
	return []byte(decoded)
}

// restOfString moves past the closing quote of a string, and adds to literal while that is shorter than keep.
func (s *scanner) restOfString(keep int) {
	escaped := false
	for !s.damaged && s.more() {
		end := 0
		for _, next := range s.unread {
			if next == '\n' || (next == '"' && !escaped) {
				break
			}
			escaped = next == '\\' && !escaped
			end++
		}
		if len(s.literal) < keep {
			s.literal = append(s.literal, s.unread[:min(end, keep-len(s.literal))]...)
		}
		s.unread = s.unread[end:]
		if len(s.unread) > 0 {
			s.damaged = s.unread[0] == '\n'
			s.advance()
			return
		}
	}
	s.damaged = true
}

// skip moves past one value of any type, size and depth.
func (s *scanner) skip() {
	depth := 0
	for {
		next := s.peek()
		switch {
		case next == 0, next == '{' && s.atLineStart:
			s.damaged = true
			return
		case depth == 0 && (next == ',' || next == '}' || next == ']'):
			return
		}
		s.advance()
		switch next {
		case '"':
			s.restOfString(0)
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
	}
}

// nextObject moves to the next opening brace outside a value. It returns how many lines of other text it has
// passed. Text before the brace on the same line, such as the time that a container runtime adds, does not count.
func (s *scanner) nextObject() (found bool, otherLines int) {
	hasText := false
	for s.more() && s.unread[0] != '{' {
		switch s.unread[0] {
		case '\n':
			if hasText {
				otherLines++
			}
			hasText = false
		case ' ', '\t', '\r', 0, '[', ',', ']': // The events may be the elements of an array.
		default:
			hasText = true
		}
		s.advance()
	}
	found = s.more()
	if hasText && !found {
		otherLines++
	}
	return found, otherLines
}

// resume moves past the rest of a damaged line.
func (s *scanner) resume() {
	s.damaged = false
	for !s.atLineStart && s.more() {
		s.advance()
	}
}
