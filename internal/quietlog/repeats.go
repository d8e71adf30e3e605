package quietlog

import (
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// In each period, linesPerPeriod errors of one kind are logged. The rest are summed up in one line at its end.
const (
	linesPerPeriod = 10
	period         = 30 * time.Second
)

// Repeats keeps a flood of similar errors out of the log. The zero value is ready to use.
type Repeats struct {
	mu     sync.Mutex
	byKind map[string]*repeated
}

// repeated is one kind of error in the current period.
type repeated struct {
	count int
	// logLast logs the newest error that was left out.
	logLast func(keysAndValues ...any)
}

// Error logs like logger.Error, unless there have been many of its kind. It reports whether it logged.
func (r *Repeats) Error(logger klog.Logger, kind string, err error, message string) (logged bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.byKind[kind]
	if seen == nil {
		if r.byKind == nil {
			r.byKind = map[string]*repeated{}
		}
		seen = &repeated{}
		r.byKind[kind] = seen
		time.AfterFunc(period, func() { r.sumUp(kind) })
	}
	seen.count++
	if seen.count > linesPerPeriod {
		seen.logLast = func(keysAndValues ...any) { logger.Error(err, message, keysAndValues...) }
		return false
	}
	logger.WithCallDepth(1).Error(err, message)
	return true
}

func (r *Repeats) sumUp(kind string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seen := r.byKind[kind]; seen.logLast != nil {
		seen.logLast("similarErrors", seen.count-linesPerPeriod, "within", period)
	}
	delete(r.byKind, kind)
}
