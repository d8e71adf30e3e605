package auditlog

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// writerPatience is how long a named pipe may be without a writer.
const writerPatience = 5 * time.Second

var errNoWriter = errors.New("nothing writes to this pipe")

// source is where the bytes of one log come from.
type source struct {
	path  string
	stdin io.Reader
	// info is nil if the state of the source is unknown.
	info fs.FileInfo
}

func findSource(path string, stdin io.Reader) source {
	log := source{path: path, stdin: stdin}
	// If Stat fails, open says why.
	stdinFile, isFile := stdin.(*os.File)
	switch {
	case path != stdinPath:
		log.info, _ = os.Stat(path)
	case isFile:
		log.info, _ = stdinFile.Stat()
	}
	return log
}

// isStream reports whether the source can be read only once.
func (s source) isStream() bool {
	return s.path == stdinPath || (s.info != nil && s.info.Mode()&fs.ModeNamedPipe != 0)
}

// isVersion reports whether the source is still in an earlier state.
func (s source) isVersion(earlier fs.FileInfo) bool {
	return os.SameFile(s.info, earlier) && s.info.Size() == earlier.Size() && s.info.ModTime().Equal(earlier.ModTime())
}

// totalSize returns how many bytes the sources hold, or 0 if the size of any is unknown.
func totalSize(sources []source) int64 {
	var total int64
	for _, log := range sources {
		if log.info == nil || !log.info.Mode().IsRegular() {
			return 0
		}
		total += log.info.Size()
	}
	return total
}

func (s source) open(ctx context.Context) (io.ReadCloser, error) {
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case s.isStream():
		return s.relay(ctx), nil
	default:
		return os.Open(s.path)
	}
}

// relay reads a stream in a goroutine, so that a stalled writer cannot hold the caller once ctx has ended.
func (s source) relay(ctx context.Context) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
		defer stop()
		writer.CloseWithError(s.copyTo(writer))
	}()
	return reader
}

func (s source) copyTo(writer *io.PipeWriter) error {
	if s.path == stdinPath {
		_, err := io.Copy(writer, s.stdin)
		return err
	}
	// Opening a named pipe waits for its writer.
	giveUp := time.AfterFunc(writerPatience, func() { writer.CloseWithError(errNoWriter) })
	pipe, err := os.Open(s.path)
	giveUp.Stop()
	if err != nil {
		return err
	}
	defer func() { _ = pipe.Close() }()
	_, err = io.Copy(writer, pipe)
	return err
}
