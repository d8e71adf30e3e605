// Package files reads and follows the small files that configure credkeeper.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Size limits, by kind of file.
const (
	MaxPEM        = 1 << 20 // also what a ConfigMap can hold
	MaxKubeconfig = 16 << 20
	MaxToken      = 64 << 10
)

// stillFor is how long a file must go unchanged before its writer counts as
// finished. A bundle cut between two certificates is valid PEM, so only time
// can tell.
const stillFor = 500 * time.Millisecond

// Read returns a text file's content, decoded by Text. A pipe is read once, and
// gives the same from then on. Errors name the file and never quote it.
func Read(path string, limit int) ([]byte, error) {
	content, _, err := read(path, limit)
	return content, err
}

// ReadSettled is like Read, but waits until the file has stopped changing.
func ReadSettled(path string, limit int) ([]byte, error) {
	for range 20 {
		content, info, err := read(path, limit)
		if err != nil {
			return nil, err
		}
		if time.Since(info.ModTime()) >= stillFor || !info.Mode().IsRegular() {
			return content, nil
		}
		time.Sleep(stillFor)
		if sameVersion(info, stat(path)) {
			return content, nil
		}
	}
	return nil, fmt.Errorf("%s keeps changing: write it elsewhere and rename it into place", path)
}

// read returns a file's text, and the file's state after its last byte was read.
func read(path string, limit int) ([]byte, os.FileInfo, error) {
	// Without O_NONBLOCK, opening a pipe waits for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()

	var content []byte
	switch info, statErr := file.Stat(); {
	case statErr != nil:
		err = statErr
	case info.IsDir():
		err = fmt.Errorf("%s is a directory: name a file in it", path)
	case info.Mode().IsRegular():
		content, err = io.ReadAll(io.LimitReader(file, int64(limit)+1))
	case info.Mode()&os.ModeNamedPipe != 0:
		content, err = readPipe(file, info, limit)
	case !IsNull(path):
		err = fmt.Errorf("%s is a device: save its content to a regular file", path)
	}
	if err == nil && len(content) > limit {
		err = fmt.Errorf("%s is larger than the limit of %d KiB: check that it is the right file", path, limit>>10)
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	return Text(content), info, err
}

// IsNull reports whether path is the null device.
func IsNull(path string) bool { return os.SameFile(stat(path), stat(os.DevNull)) }

// Text decodes a file's bytes, which may also have come by way of a Secret or a ConfigMap. A byte order mark
// chooses UTF-8 or UTF-16, and is dropped. Content without a mark stays as it is, byte for byte.
func Text(content []byte) []byte {
	// These decoders replace what is invalid, and never fail.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return text
}

// ErrEmptyToken reports a token that holds nothing but whitespace.
var ErrEmptyToken = errors.New("the token is empty")

// ReadToken reads a bearer token from a file.
func ReadToken(path string) (string, error) {
	content, err := Read(path, MaxToken)
	if err != nil {
		return "", err
	}
	token, err := CleanToken(content)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return token, nil
}

// CleanToken decodes and trims a bearer token, and checks that it fits in an HTTP header.
func CleanToken(content []byte) (string, error) {
	token := bytes.TrimSpace(Text(content))
	switch {
	case len(token) == 0:
		return "", ErrEmptyToken
	case bytes.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", errors.New("the token holds a space, a line break or a character outside ASCII: " +
			"store the token alone, on one line, as UTF-8")
	}
	return string(token), nil
}
