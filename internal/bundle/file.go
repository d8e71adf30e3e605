package bundle

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/files"
)

// Latest is the last good bundle of a source, for any number of readers. The zero value has none.
type Latest struct {
	mu      sync.Mutex
	pem     string
	refused error
	changed chan struct{}
}

// Set replaces the bundle, and clears any refusal.
func (l *Latest) Set(b *Bundle) { l.update(func() { l.pem, l.refused = b.PEM, nil }) }

// Refuse keeps the bundle, and notes why newer content could not be taken.
func (l *Latest) Refuse(err error) { l.update(func() { l.refused = err }) }

func (l *Latest) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// Current returns the bundle or "", a channel that is closed on the next change, and any refusal.
func (l *Latest) Current() (pem string, changed <-chan struct{}, refused error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.pem, l.changed, l.refused
}

// File is a bundle on disk.
type File struct {
	Latest
	path string
}

// OpenFile fails unless the file holds a bundle that is fit to publish.
func OpenFile(path string) (*File, error) {
	f := &File{path: path}
	return f, f.reload()
}

func (f *File) reload() error {
	loaded, err := Load(f.path)
	if err == nil {
		f.Set(loaded)
	}
	return err
}

// Follow keeps Current up to date with the file, in a task that spawn runs.
func (f *File) Follow(metrics prometheus.Registerer, spawn func(task func(context.Context))) error {
	return files.Follower{
		Name:   "root-ca",
		Paths:  func() []string { return []string{f.path} },
		Reload: func(context.Context) error { return f.reload() },
		Report: func(_ context.Context, err error) { f.Refuse(err) },
	}.Start(metrics, spawn)
}

// Ready returns nil, since a file that was opened is always followed.
func (f *File) Ready() error { return nil }
