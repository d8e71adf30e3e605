package events

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

const (
	minRetry = time.Second
	maxRetry = 30 * time.Second
	// maxForbiddenRetry is long, because an operator may have withheld the permission on purpose.
	maxForbiddenRetry = 5 * time.Minute
	// maxNewCauses bounds the Events for a refusal whose text is never the same, such as with a request ID.
	maxNewCauses = 2
	// maxCause is how many bytes of a cause are kept.
	maxCause = 4 << 10
)

// Reporter reports each problem once, retries an Event that failed, and renews
// it for as long as the problem lasts.
type Reporter struct {
	recorder Recorder
	changed  chan struct{}

	mu      sync.Mutex
	reports map[string]*report
}

// report is a problem and the state of its Event.
type report struct {
	Problem
	// giveUpAt is set for a one-off notice, which is not renewed.
	giveUpAt time.Time
	// done is set once the Event has been recorded or forbidden.
	done bool
	// due is when to record the Event next. It is zero while a try is under way.
	due     time.Time
	backoff time.Duration
	// newCauses counts the reports since the last renewal that differed only in their cause.
	newCauses int
}

// NewReporter returns a Reporter. It retries and renews only while it runs.
func (r Recorder) NewReporter() *Reporter {
	return &Reporter{recorder: r, changed: make(chan struct{}, 1), reports: map[string]*report{}}
}

// Report makes p the current problem under key, and may be called on every sync.
// done is false while the Event is missing and a retry may yet record it.
func (r *Reporter) Report(ctx context.Context, key string, p Problem) (done bool) {
	return r.add(ctx, key, &report{Problem: p})
}

// Notify reports something that has happened and is over.
func (r *Reporter) Notify(ctx context.Context, p Problem) {
	key := fmt.Sprint("notice ", p.About, p.Reason, p.Message)
	r.add(ctx, key, &report{Problem: p, giveUpAt: time.Now().Add(renewPeriod)})
}

// Resolve ends the problem under key, if there is one.
func (r *Reporter) Resolve(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.reports, key)
}

func (r *Reporter) add(ctx context.Context, key string, added *report) (done bool) {
	// Bound the memory: a cause may quote a long reply of the server, and is kept for each object.
	if added.Cause != nil && len(added.Cause.Error()) > maxCause {
		added.Cause = errors.New(strings.Clone(truncate(added.Cause.Error(), maxCause)))
	}
	r.mu.Lock()
	if known := r.reports[key]; known != nil && sameButForCause(known.Problem, added.Problem) {
		if fmt.Sprint(known.Cause) == fmt.Sprint(added.Cause) || known.newCauses == maxNewCauses {
			defer r.mu.Unlock()
			known.Cause = added.Cause
			return known.done
		}
		added.newCauses = known.newCauses + 1
	}
	r.reports[key] = added
	problem := added.Problem
	r.mu.Unlock()
	return r.schedule(key, added, r.recorder.Warn(ctx, problem))
}

func sameButForCause(a, b Problem) bool {
	return a.About == b.About && a.Reason == b.Reason && a.Message == b.Message
}

// schedule sets the next try by the outcome of the last.
func (r *Reporter) schedule(key string, tried *report, err error) (done bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, wait := time.Now(), renewPeriod
	switch {
	case err == nil:
		tried.done, tried.backoff = true, 0
	case apierrors.IsForbidden(err):
		wait = min(max(2*tried.backoff, minRetry), maxForbiddenRetry)
		tried.done, tried.backoff = true, wait
	default:
		wait = min(max(2*tried.backoff, minRetry), maxRetry)
		tried.backoff = wait
	}
	tried.due = now.Add(wait)
	if !tried.giveUpAt.IsZero() && (err == nil || now.After(tried.giveUpAt)) {
		delete(r.reports, key)
	}
	select {
	case r.changed <- struct{}{}:
	default:
	}
	return tried.done
}

// Run retries and renews Events until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	for ctx.Err() == nil {
		due, next := r.dueKeys()
		for _, key := range due {
			r.repeat(ctx, key)
		}
		select {
		case <-ctx.Done():
		case <-r.changed:
		case <-time.After(next):
		}
	}
}

// dueKeys returns the keys whose Event is due, and how long it is until the next Event is due.
func (r *Reporter) dueKeys() (due []string, next time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, next := time.Now(), renewPeriod
	for key, report := range r.reports {
		switch wait := report.due.Sub(now); {
		case report.due.IsZero():
		case wait <= 0:
			due = append(due, key)
		default:
			next = min(next, wait)
		}
	}
	return due, next
}

// repeat retries or renews the Event under key, unless its problem has ended or a try is under way.
func (r *Reporter) repeat(ctx context.Context, key string) {
	r.mu.Lock()
	report := r.reports[key]
	if report == nil || report.due.IsZero() || ctx.Err() != nil {
		r.mu.Unlock()
		return
	}
	if report.backoff == 0 {
		report.newCauses = 0
	}
	report.due = time.Time{}
	problem := report.Problem
	r.mu.Unlock()

	err := r.recorder.record(ctx, problem)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot record the Event", "reason", problem.Reason, "err", err)
	}
	r.schedule(key, report, err)
}

// Track returns a function that reports an error in one piece of configuration,
// and resolves it when given nil. spawn runs the task that renews the Event.
func Track(c Cluster, spawn func(task func(context.Context)), reason, message string) func(context.Context, error) {
	reporter := NewRecorder(c).NewReporter()
	spawn(reporter.Run)
	return func(ctx context.Context, err error) {
		if err == nil {
			reporter.Resolve(reason)
			return
		}
		reporter.Report(ctx, reason, Problem{Reason: reason, Message: message + ": " + err.Error()})
	}
}
