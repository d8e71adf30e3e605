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

// Read returns a text file's content without its UTF-8 byte order mark.
// Its errors name the file and never quote it.
func Read(path string, limit int) ([]byte, error) {
	content, _, err := read(path, limit)
	return content, err
}

// ReadSettled is Read for a file that may be in the middle of being written.
func ReadSettled(path string, limit int) ([]byte, error) {
	for range 20 {
		content, info, err := read(path, limit)
		if err != nil {
			return nil, err
		}
		if time.Since(info.ModTime()) >= stillFor {
			return content, nil
		}
		time.Sleep(stillFor)
		if sameVersion(info, stat(path)) {
			return content, nil
		}
	}
	return nil, fmt.Errorf("%s keeps changing: write it elsewhere and rename it into place", path)
}

// read also returns the file's state after its last byte was read.
func read(path string, limit int) ([]byte, os.FileInfo, error) {
	// Without O_NONBLOCK, opening a pipe waits for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()

	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, nil, err
	case info.IsDir():
		return nil, nil, fmt.Errorf("%s is a directory: name a file in it", path)
	case !info.Mode().IsRegular():
		return nil, nil, fmt.Errorf("%s is a pipe or a device: save its content to a regular file", path)
	}
	content, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	switch {
	case err != nil:
		return nil, nil, err
	case len(content) > limit:
		return nil, nil, fmt.Errorf("%s is larger than the limit of %d KiB: check that it is the right file", path, limit>>10)
	case isUTF16(content):
		return nil, nil, fmt.Errorf("%s is encoded as UTF-16: save it as UTF-8", path)
	}
	info, err = file.Stat()
	return bytes.TrimPrefix(content, []byte("\uFEFF")), info, err
}

func isUTF16(content []byte) bool {
	if len(content) < 4 {
		return false
	}
	marked := bytes.HasPrefix(content, []byte{0xFF, 0xFE}) || bytes.HasPrefix(content, []byte{0xFE, 0xFF})
	return marked || content[0]|content[2] == 0 || content[1]|content[3] == 0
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

// CleanToken trims a bearer token and checks that it fits in an HTTP header.
func CleanToken(content []byte) (string, error) {
	token := bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\uFEFF")))
	switch {
	case len(token) == 0:
		return "", ErrEmptyToken
	case bytes.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", errors.New("the token holds a space, a line break or a character outside ASCII: store the token alone, on one line")
	}
	return string(token), nil
}
