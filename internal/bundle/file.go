package bundle

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/files"
)

// File is a bundle on disk, as a source for any number of publishers.
type File struct {
	path string

	mu      sync.Mutex
	pem     string
	refused error
	changed chan struct{}
}

// OpenFile fails unless the file holds a bundle that is fit to publish.
func OpenFile(path string) (*File, error) {
	first, err := Load(path)
	if err != nil {
		return nil, err
	}
	return &File{path: path, pem: first.PEM, changed: make(chan struct{})}, nil
}

// Follow hands spawn the task that keeps Current up to date.
func (f *File) Follow(metrics prometheus.Registerer, spawn func(task func(context.Context))) error {
	return files.Follower{
		Name:  "root-ca",
		Paths: func() []string { return []string{f.path} },
		Reload: func(context.Context) error {
			loaded, err := Load(f.path)
			if err == nil {
				f.update(func() { f.pem = loaded.PEM })
			}
			return err
		},
		Report: func(_ context.Context, err error) { f.update(func() { f.refused = err }) },
	}.Start(metrics, spawn)
}

func (f *File) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	close(f.changed)
	f.changed = make(chan struct{})
}

// Current returns the last good bundle, a channel that is closed on the next
// change, and why the file's present content was refused, if it was.
func (f *File) Current() (pem string, changed <-chan struct{}, refused error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pem, f.changed, f.refused
}
