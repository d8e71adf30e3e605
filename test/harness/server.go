package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Server is a part of the control plane. It keeps its ports and its data when
// it is killed and started again.
type Server struct {
	// launcher is the script that envtest runs in place of the program. It
	// records the process id, which envtest keeps to itself.
	launcher string
	log      *os.File
	start    func() error
}

func newServer(t T, program string, start func() error) *Server {
	t.Helper()
	var script strings.Builder
	script.WriteString("#!/bin/sh\n[ \"$1\" = --help ] || echo $$ >\"$0.pid\"\nexec")
	for _, word := range tethered(Program(t, program)) {
		fmt.Fprintf(&script, " '%s'", strings.ReplaceAll(word, "'", `'\''`))
	}
	script.WriteString(" \"$@\"\n")

	// A fork while the script is open for writing would make it "busy" to run.
	syscall.ForkLock.RLock()
	launcher := t.TempDir() + "/" + program
	err := os.WriteFile(launcher, []byte(script.String()), 0o700)
	syscall.ForkLock.RUnlock()
	Check(t, err)

	s := &Server{launcher: launcher, log: createLog(t, program), start: start}
	t.Cleanup(func() { s.Kill(t) })
	return s
}

// Start starts a killed server and waits until it is healthy.
func (s *Server) Start(t T) {
	t.Helper()
	Check(t, s.start())
}

// Kill ends the server at once. A graceful stop would wait for open watches.
func (s *Server) Kill(t T) {
	t.Helper()
	recorded, err := os.ReadFile(s.launcher + ".pid")
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	Check(t, err)
	Check(t, os.Remove(s.launcher+".pid"))
	pid, err := strconv.Atoi(strings.TrimSpace(string(recorded)))
	Check(t, err)
	// The signal fails once envtest has reaped the process.
	for err := syscall.Kill(pid, syscall.SIGKILL); err == nil; err = syscall.Kill(pid, 0) {
		time.Sleep(pollInterval)
	}
}
