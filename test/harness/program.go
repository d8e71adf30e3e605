package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

const programScript = "hack/program.sh"

// Root returns the checkout that holds the working directory.
func Root(t T) string {
	t.Helper()
	root, err := findRoot()
	Check(t, err)
	return root
}

func findRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, programScript)); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside a credkeeper checkout: change into one")
}

// Program returns the path of a program that hack/program.sh supplies.
func Program(t T, name string) string {
	t.Helper()
	script := exec.CommandContext(t.Context(), filepath.Join(Root(t), programScript), name)
	script.Stderr = os.Stderr
	path, err := script.Output()
	if err != nil {
		t.Fatalf("%s %s: %v", programScript, name, err)
	}
	return strings.TrimSpace(string(path))
}

// Binary returns $CREDKEEPER_BINARY, or else builds the daemon, once.
func Binary(t T) string {
	t.Helper()
	path, err := binary()
	Check(t, err)
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("CREDKEEPER_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "test", "credkeeper")
	build := exec.Command("go", "-C", root, "build", "-trimpath", "-ldflags=-s -w", "-o", path, "./cmd/credkeeper")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building credkeeper: %w\n%s", err, output)
	}
	return path, nil
})

// Image builds the image of Binary, and returns the path of its archive.
func Image(t T) string {
	t.Helper()
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "-C", filepath.Join(Root(t), "hack"), "run", "./image", "-out="+dir, Binary(t))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the image: %v\n%s", err, output)
	}
	return filepath.Join(dir, "credkeeper-"+runtime.GOARCH+".tar")
}

// tethered returns a command line that runs program so that the kernel kills
// it when this process dies, however that happens. It takes util-linux's
// setpriv because envtest offers no way to set a child's attributes.
func tethered(program string) []string {
	return append(tether(), program)
}

var tether = sync.OnceValue(func() []string {
	setpriv, err := exec.LookPath("setpriv")
	if err != nil || exec.Command(setpriv, "--pdeathsig=KILL", "true").Run() != nil {
		return nil
	}
	return []string{setpriv, "--pdeathsig=KILL"}
})
