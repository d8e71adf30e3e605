package files

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
)

// pollPeriod covers what inotify cannot see, such as network file systems and
// replaced directories, and paces the retries of a failed reload.
const pollPeriod = 2 * time.Second

// ErrUndecided marks a reload that failed through no fault of the files. It is retried, and not reported.
var ErrUndecided = errors.New("the files cannot be checked yet")

// Follower reloads files when they change: by in-place write, by rename or by
// the kubelet's swap of a volume's ..data link.
type Follower struct {
	// Name is the kind of file, for the metric.
	Name string
	// Paths is asked again after each reload, since one file may name others.
	Paths func() []string
	// Reload is called at the start, once changed files have been still for
	// half a second, and again for as long as it fails.
	Reload func(context.Context) error
	// Report, when set, is told of a failure once for each version of the files, and of nil after a success.
	Report func(context.Context, error)

	failing prometheus.Gauge
}

// NewFailingGauge returns the gauge for one kind of file, or for a source that is used in place of the file.
func NewFailingGauge(name string) prometheus.Gauge {
	return prometheus.NewGauge(prometheus.GaugeOpts{
		Name:        "credkeeper_file_reload_failing",
		Help:        "1 while a followed file cannot be used.",
		ConstLabels: prometheus.Labels{"file": name},
	})
}

// Start registers the follower's metric, and hands spawn the task that follows
// the files until its context ends.
func (f Follower) Start(metrics prometheus.Registerer, spawn func(task func(context.Context))) error {
	f.failing = NewFailingGauge(f.Name)
	if err := metrics.Register(f.failing); err != nil {
		return err
	}
	spawn(f.run)
	return nil
}

func (f Follower) run(ctx context.Context) {
	notifier := newNotifier(ctx)
	defer notifier.close()

	var loaded []os.FileInfo
	var failing, reported bool
	for ctx.Err() == nil {
		paths := f.Paths()
		notifier.watch(paths)
		changed := !sameVersions(loaded, statAll(paths))
		if changed {
			loaded, reported = settle(ctx, paths), false
		}
		if (changed || failing) && ctx.Err() == nil {
			err := f.Reload(ctx)
			failing = err != nil
			f.failing.Set(gaugeValue(failing))
			// A failure is reported once for each version of the files.
			isNews := !failing || !reported
			if f.Report != nil && isNews && !errors.Is(err, ErrUndecided) && ctx.Err() == nil {
				reported = failing
				f.Report(ctx, err)
			}
		}
		notifier.wait(ctx)
	}
}

func gaugeValue(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// settle waits until the files have been still, and returns their state.
func settle(ctx context.Context, paths []string) []os.FileInfo {
	before := statAll(paths)
	for {
		select {
		case <-ctx.Done():
			return before
		case <-time.After(stillFor):
		}
		after := statAll(paths)
		if sameVersions(before, after) {
			return after
		}
		before = after
	}
}

// stat returns nil for a file that cannot be reached.
func stat(path string) os.FileInfo {
	info, _ := os.Stat(path)
	return info
}

func statAll(paths []string) []os.FileInfo {
	infos := make([]os.FileInfo, len(paths))
	for i, path := range paths {
		infos[i] = stat(path)
	}
	return infos
}

func sameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func sameVersions(a, b []os.FileInfo) bool { return slices.EqualFunc(a, b, sameVersion) }

// notifier tells when the files are worth another look. Without inotify it only polls.
type notifier struct {
	watcher *fsnotify.Watcher
	events  <-chan fsnotify.Event
	errors  <-chan error
}

func newNotifier(ctx context.Context) notifier {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		klog.FromContext(ctx).Info("Cannot watch files, polling them instead", "err", err, "period", pollPeriod)
		return notifier{}
	}
	return notifier{watcher: watcher, events: watcher.Events, errors: watcher.Errors}
}

// watch watches directories, because a watch on a file ends when it is replaced.
func (n notifier) watch(paths []string) {
	if n.watcher == nil {
		return
	}
	for _, path := range paths {
		_ = n.watcher.Add(filepath.Dir(path)) // polling covers a directory that is not there yet
	}
}

func (n notifier) wait(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(pollPeriod):
	case <-n.errors:
	case <-n.events:
		// Another file that keeps changing in the same directory must not cause a busy loop.
		time.Sleep(50 * time.Millisecond)
	}
}

func (n notifier) close() {
	if n.watcher != nil {
		_ = n.watcher.Close()
	}
}
