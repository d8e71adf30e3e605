package files

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// writerWait is how long a named pipe may be without a writer.
	writerWait = 2 * time.Second
	// pipeTimeout leaves time for a writer that asks for a passphrase.
	pipeTimeout = 2 * time.Minute
)

// drained keeps the content of each pipe that has been read. A pipe yields its content only once, and callers read
// the same path several times.
var drained struct {
	sync.Mutex
	pipes []drainedPipe
}

type drainedPipe struct {
	path     string
	identity os.FileInfo
	content  []byte
}

// readPipe returns a pipe's content, up to one byte beyond limit so that the caller can tell that it is too long.
func readPipe(pipe *os.File, identity os.FileInfo, limit int) ([]byte, error) {
	drained.Lock()
	defer drained.Unlock()
	for _, known := range drained.pipes {
		if os.SameFile(known.identity, identity) && known.path == pipe.Name() {
			return known.content, nil
		}
	}
	_ = pipe.SetReadDeadline(time.Now().Add(pipeTimeout)) // Some systems have no deadline for a named pipe.
	for started := time.Now(); time.Since(started) < writerWait; time.Sleep(20 * time.Millisecond) {
		content, err := io.ReadAll(io.LimitReader(pipe, int64(limit)+1))
		if err != nil {
			return nil, err
		}
		if len(content) > 0 {
			drained.pipes = append(drained.pipes, drainedPipe{pipe.Name(), identity, content})
			return content, nil
		}
	}
	return nil, fmt.Errorf("%s is a pipe to which nothing writes: check the command behind it", pipe.Name())
}
