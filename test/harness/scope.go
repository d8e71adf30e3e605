// Package harness runs credkeeper beside a real etcd, kube-apiserver,
// kube-controller-manager and Prometheus, all on loopback.
//
// Everything is started for a T and ends with it. Tests pass their *testing.T;
// programs get one from Run.
package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// T is the part of testing.TB that the harness needs.
type T interface {
	Cleanup(func())
	Context() context.Context
	Failed() bool
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
	TempDir() string
}

// Run gives a T to code outside a test. It cleans up when body ends, and
// returns what body passed to Fatalf. The T is for body's goroutine alone.
func Run(ctx context.Context, body func(T)) error {
	s := &scope{ctx: ctx}
	s.call(func() { body(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.call(cleanup)
	}
	return s.err
}

type scope struct {
	ctx      context.Context
	cleanups []func()
	err      error
}

// call gives f a goroutine of its own, which Fatalf can end.
func (s *scope) call(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (s *scope) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }
func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Helper()                  {}

// Failed is false after an interrupt, so that Ctrl-C prints no logs.
func (s *scope) Failed() bool { return s.err != nil && s.ctx.Err() == nil }

func (s *scope) Fatalf(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
	runtime.Goexit()
}

func (s *scope) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "credkeeper-")
	Check(s, err)
	s.Cleanup(func() { Check(s, os.RemoveAll(dir)) })
	return dir
}

// Check ends t if err is not nil.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// WriteFile writes a private file that lives as long as t, and returns its path.
func WriteFile(t T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	ReplaceFile(t, path, content)
	return path
}

// ReplaceFile writes by rename, so that no reader sees half of content.
func ReplaceFile(t T, path string, content []byte) {
	t.Helper()
	Check(t, os.WriteFile(path+".new", content, 0o600))
	Check(t, os.Rename(path+".new", path))
}
