package loop

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/quietlog"
)

const (
	// retryShare is how much of the client's rate may go to retries that fail.
	retryShare = 0.1
	// unlimitedQPS stands in for the rate of a client that has no limit.
	unlimitedQPS = 100
	// retryBurst lets a single key go through its first, short backoffs.
	retryBurst = 5
	// lastingAfter is how long a key must keep failing to get an Event.
	lastingAfter = 15 * time.Second
	// maxRankedFailures caps the count of failures by which retries are ordered. A key that has
	// just begun to fail goes ahead of keys that always fail, and those still take turns.
	maxRankedFailures = 3
)

var errPanic = errors.New("panic")

// worker is what the workers of one loop share in one term.
type worker[T any, K comparable] struct {
	loop        *Loop[T, K]
	term        *T
	problems    *events.Reporter
	queue       *queue[K]
	retryBudget *rate.Limiter
	log         quietlog.Repeats
}

func newWorker[T any, K comparable](l *Loop[T, K], term *T, problems *events.Reporter) *worker[T, K] {
	qps := float64(l.env.Cluster.QPS())
	if qps <= 0 {
		qps = unlimitedQPS
	}
	w := &worker[T, K]{loop: l, term: term, problems: problems}
	w.retryBudget = rate.NewLimiter(rate.Limit(retryShare*qps/float64(max(l.config.RequestsPerSync, 1))), retryBurst)
	w.queue = newQueue(l.config.Name, l.env, newScheduler(l.config.Workers, w.place))
	return w
}

func (w *worker[T, K]) place(key K) (p placement) {
	p.failures = min(w.queue.failing.Get(key).count, maxRankedFailures)
	if tenant := w.loop.config.Tenant; tenant != nil {
		p.tenant = tenant(key)
	}
	if deadline := w.loop.config.Deadline; deadline != nil {
		p.deadline = deadline(w.term, key).Unix()
	}
	return p
}

// work syncs one key under syncCtx, which outlives ctx for a moment.
func (w *worker[T, K]) work(ctx, syncCtx context.Context, key K) {
	assigned := w.queue.scheduler.claim(key)
	defer w.queue.scheduler.release(assigned)
	// A queue that was shut down still hands out its backlog.
	if ctx.Err() != nil {
		w.queue.Done(key)
		return
	}
	started := w.loop.env.Clock.Now()
	result, err := w.sync(syncCtx, key, started)
	failed := err != nil || result.Blocked
	switch {
	case ctx.Err() != nil:
	case failed:
		w.retryLater(ctx, key, started, result, err)
	default:
		w.succeeded(key, result)
	}
	w.queue.Done(key)

	// The worker pauses before it releases its share, or other keys would keep up the load.
	var pause time.Duration
	if failed && assigned.lane == retry {
		now := w.loop.env.Clock.Now()
		pause = w.retryBudget.ReserveN(now, 1).DelayFrom(now)
	}
	if apierrors.IsTooManyRequests(err) {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		pause = max(pause, min(time.Duration(max(seconds, 1))*time.Second, maxBackoff))
	}
	if pause > 0 {
		w.loop.pause(ctx, pause)
	}
}

func (w *worker[T, K]) withKey(ctx context.Context, key K) context.Context {
	if w.loop.config.LogKey == "" {
		return ctx
	}
	return klog.NewContext(ctx, klog.FromContext(ctx).WithValues(w.loop.config.LogKey, key))
}

func (w *worker[T, K]) sync(ctx context.Context, key K, started time.Time) (result Result, err error) {
	w.loop.started.Set(key, started)
	defer w.loop.started.Delete(key)
	ctx, cancel := context.WithTimeout(w.withKey(ctx, key), syncTimeout)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanic, cause, debug.Stack())
		}
	}()
	return w.loop.config.Sync(ctx, w.term, key)
}

func (w *worker[T, K]) succeeded(key K, result Result) {
	w.loop.successes.Inc()
	if w.queue.failing.Get(key).count > 0 {
		w.queue.failing.Delete(key)
		w.queue.backoff.Forget(key)
		w.problems.Resolve(w.problemKey(key))
	}
	if result.Requeue {
		w.queue.Add(key)
	} else if result.RequeueAfter > 0 {
		w.queue.addAfter(key, result.RequeueAfter)
	}
}

func (w *worker[T, K]) retryLater(ctx context.Context, key K, started time.Time, result Result, err error) {
	f := w.queue.failing.Get(key)
	f.count++
	if f.count == 1 {
		f.since = started
	}
	w.queue.failing.Set(key, f)

	ctx = w.withKey(ctx, key)
	switch {
	case err == nil:
		w.loop.successes.Inc()
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		klog.FromContext(ctx).V(2).Info("Another writer came first, syncing again", "err", err)
	default:
		w.loop.failures.Inc()
		w.log.Error(klog.FromContext(ctx), kindOf(err), err, "Sync failed and will be retried")
	}
	if err == nil {
		w.queue.addAfter(key, max(result.RequeueAfter, time.Second))
	} else {
		w.queue.addAfter(key, w.queue.backoff.When(key))
	}

	// Each controller reports a refusal itself, under a reason of its own.
	if result.Blocked || IsRefused(err) {
		w.problems.Resolve(w.problemKey(key))
	} else if w.loop.env.Clock.Since(f.since) >= lastingAfter {
		w.reportLasting(ctx, key, err)
	}
}

// kindOf groups errors for the log, so that a flood of one kind hides no other.
func kindOf(err error) string {
	if errors.Is(err, errPanic) {
		return errPanic.Error()
	}
	return string(apierrors.ReasonForError(err))
}

func (w *worker[T, K]) reportLasting(ctx context.Context, key K, err error) {
	problem := events.Problem{
		Reason:  "SyncFailing",
		Message: fmt.Sprintf("%s keeps failing for %v, and keeps retrying", w.loop.config.Name, key),
		Cause:   err,
	}
	if about := w.loop.config.About; about != nil {
		problem.About = about(key)
	}
	w.problems.Report(ctx, w.problemKey(key), problem)
}

func (w *worker[T, K]) problemKey(key K) string {
	return fmt.Sprint("failing ", w.loop.config.Name, " ", key)
}
