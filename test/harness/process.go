package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a child that is killed when its T ends.
type Process struct {
	// LogFile holds the standard output and error.
	LogFile string

	cmd    *exec.Cmd
	exited chan struct{}
}

// StartProcess runs program with an empty home directory and no environment
// but env, so that it cannot find the machine's kubeconfig.
func StartProcess(t T, program string, args, env []string) *Process {
	t.Helper()
	argv := append(tethered(program), args...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append([]string{"HOME=" + t.TempDir()}, env...)
	// Ctrl-C reaches the parent alone, which then stops its children in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return StartCommand(t, filepath.Base(program), cmd)
}

// StartCommand runs cmd as the caller has set it up, and keeps its log under name.
func StartCommand(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	log := createLog(t, name)
	cmd.Stdout, cmd.Stderr = log, log
	Check(t, cmd.Start())

	p := &Process{LogFile: log.Name(), cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // Wait reports the exit code.
	}()
	t.Cleanup(p.Kill)
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends signal to the process.
func (p *Process) Signal(t T, signal os.Signal) {
	t.Helper()
	Check(t, p.cmd.Process.Signal(signal))
}

// Kill ends the process at once, if it still runs.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have exited already.
	<-p.exited
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop(t T) int {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	return p.Wait(t)
}

// Wait returns the exit code, which is -1 after death by a signal.
func (p *Process) Wait(t T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience()):
		t.Fatalf("process %d is still running after %v", p.PID(), patience())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Log returns all that the process has printed.
func (p *Process) Log(t T) string {
	t.Helper()
	log, err := os.ReadFile(p.LogFile)
	Check(t, err)
	return string(log)
}

// WaitForLog waits for a line that holds all of parts.
func (p *Process) WaitForLog(t T, parts ...string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("a log line with %q", parts), func() error {
		return AtLeast(len(p.LogLines(t, parts...)), 1)
	})
}

// LogLines returns the lines so far that hold all of parts.
func (p *Process) LogLines(t T, parts ...string) []string {
	t.Helper()
	var found []string
lines:
	for line := range strings.Lines(p.Log(t)) {
		for _, part := range parts {
			if !strings.Contains(line, part) {
				continue lines
			}
		}
		found = append(found, line)
	}
	return found
}

// waitForHTTP waits until url answers 200, and gives up if the process exits.
func (p *Process) waitForHTTP(t T, url string) {
	t.Helper()
	Eventually(t, url, func() error {
		if p.Exited() {
			t.Fatalf("the process behind %s exited with code %d", url, p.Wait(t))
		}
		_, err := Get(t.Context(), url)
		return err
	})
}

// createLog opens a file whose end is printed if t fails.
func createLog(t T, name string) *os.File {
	t.Helper()
	const shownLines = 40
	file, err := os.Create(filepath.Join(t.TempDir(), name+".log"))
	Check(t, err)
	t.Cleanup(func() {
		Check(t, file.Close())
		if !t.Failed() {
			return
		}
		log, err := os.ReadFile(file.Name())
		Check(t, err)
		lines := strings.SplitAfter(string(log), "\n")
		t.Logf("the end of %s's log:\n%s", name, strings.Join(lines[max(0, len(lines)-shownLines):], ""))
	})
	return file
}

var portsHandedOut sync.Map

// FreeAddress returns a loopback host:port that this process has not handed
// out before. It lies below the range that the kernel gives to outgoing
// connections, so none can take it while a server starts or restarts.
func FreeAddress(t T) string {
	t.Helper()
	const firstPort, ports, attempts = 15000, 15000, 100
	for range attempts {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(ports))
		if _, taken := portsHandedOut.LoadOrStore(address, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			Check(t, listener.Close())
			return address
		}
	}
	t.Fatalf("found no free loopback port in %d attempts", attempts)
	return ""
}
