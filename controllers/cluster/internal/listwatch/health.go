package listwatch

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// failureGrace is how long an informer may be without a watch before that counts as failing.
const failureGrace = 5 * time.Second

var errNoAnswer = errors.New("the API server does not answer")

// health tracks whether an informer has a working watch.
// It is judged when someone asks, so that no timer can fire after a recovery.
type health struct {
	pacer                 *Pacer
	onRecovery, onFailure func()

	mu sync.Mutex
	// downSince is zero while a watch works.
	downSince time.Time
	// cause is the last failure since then.
	cause error
	// reported is set once this run of failures has been offered to the log.
	reported bool
	// logged is set if the log took it, and did not leave it out as a repeat.
	logged bool
}

// Cause returns the last failure since a watch last worked, or nil.
func (lw *ListWatch) Cause() error {
	lw.health.mu.Lock()
	defer lw.health.mu.Unlock()
	return lw.health.cause
}

// Failing says why there has been no working watch for some time, or returns nil.
func (lw *ListWatch) Failing() error {
	h := &lw.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.downSince.IsZero() || time.Since(h.downSince) < failureGrace {
		return nil
	}
	return cmp.Or(h.cause, errNoAnswer)
}

// interrupted notes that there is no working watch. cause is nil if the last one merely ended.
func (h *health) interrupted(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.downSince.IsZero() {
		h.downSince = time.Now()
	}
	h.cause = cmp.Or(cause, h.cause)
	if cause != nil {
		h.onFailure()
	}
}

// failed notes a failure, and logs it if it is the first of a run.
func (h *health) failed(ctx context.Context, cause error) {
	if ctx.Err() != nil {
		return
	}
	h.interrupted(cause)
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.reported {
		h.reported = true
		h.logged = h.pacer.log.Error(klog.FromContext(ctx), "watch", cause, "Cannot watch, and will keep trying")
	}
}

// progressed restarts the grace period after a list, unless something has failed.
func (h *health) progressed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cause == nil {
		h.downSince = time.Now()
	}
}

func (h *health) working(ctx context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cause != nil {
		h.onRecovery()
	}
	if h.logged {
		klog.FromContext(ctx).Info("Watching again")
	}
	h.downSince = time.Time{}
	h.cause = nil
	h.reported, h.logged = false, false
}
