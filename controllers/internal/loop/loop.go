package loop

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
)

const (
	syncTimeout = 30 * time.Second
	// stuckAfter is when a sync that ignores its timeout fails liveness.
	stuckAfter = 4 * syncTimeout
	// stopGrace lets a write under way get its reply. One that is cut off
	// could still take effect after the Lease has been released.
	stopGrace = 500 * time.Millisecond
)

// Informer is a cache that must be synced before the workers start.
type Informer interface {
	Synced() <-chan struct{}
	Ready() error
}

// Optional returns an Informer that counts for readiness, but for which no worker waits.
func Optional(informer Informer) Informer { return optional{informer} }

type optional struct{ Informer }

func (optional) Synced() <-chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}

// Result says when a key that was synced without an error is due again. The zero value waits for a change.
type Result struct {
	// Requeue puts the key back in the queue at once.
	Requeue      bool
	RequeueAfter time.Duration
}

// Config describes one loop over keys of type K, in a controller with the term state T.
type Config[T any, K comparable] struct {
	Name string
	// Workers is the most syncs that run at once. Workers are started as they are needed.
	Workers   int
	Informers []Informer
	// Keys lists what to sync when a term begins and at each resync.
	Keys func() []K
	// HighPriority, when set, picks those of Keys that go ahead of the rest.
	HighPriority func(K) bool
	// LogKey, when set, is the name under which a sync's log lines carry its key.
	LogKey string
	// Sync brings one key in order. After an error it is retried with backoff.
	Sync func(context.Context, *T, K) (Result, error)
}

// Loop is a queue and its workers.
type Loop[T any, K comparable] struct {
	config Config[T, K]
	env    controllers.Env
	queue  atomic.Pointer[queue[K]]
	// started holds when each sync under way began.
	started             SyncMap[K, time.Time]
	successes, failures prometheus.Counter
}

// New adds a loop to a controller that is not running yet.
func New[T any, K comparable](c *Controller[T], config Config[T, K]) (*Loop[T, K], error) {
	if config.Workers < 1 {
		return nil, fmt.Errorf("%s needs at least one worker", config.Name)
	}
	syncs := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name:        "credkeeper_controller_syncs_total",
		Help:        "Syncs, by controller and result.",
		ConstLabels: prometheus.Labels{"controller": config.Name},
	}, []string{"result"})
	l := &Loop[T, K]{config: config, env: c.env, successes: syncs.WithLabelValues("success"), failures: syncs.WithLabelValues("error")}
	// A closed queue drops keys until the first term, and has put its metrics at zero.
	closed := newQueue[K](config.Name, c.env.Clock)
	closed.ShutDown()
	l.queue.Store(closed)
	c.loops = append(c.loops, runner[T]{run: l.run, ready: l.ready, alive: l.alive})
	return l, c.env.Metrics.Register(syncs)
}

// Add asks for a sync of key. Between terms it does nothing.
func (l *Loop[T, K]) Add(key K) { l.queue.Load().Add(key) }

// AddFirst is Add, ahead of all keys that were merely added.
func (l *Loop[T, K]) AddFirst(key K) { l.queue.Load().addFirst(key) }

// AddAll asks for a sync of every key.
func (l *Loop[T, K]) AddAll() {
	for _, key := range l.config.Keys() {
		if l.config.HighPriority != nil && l.config.HighPriority(key) {
			l.AddFirst(key)
		} else {
			l.Add(key)
		}
	}
}

func (l *Loop[T, K]) run(ctx context.Context, term *T) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName(l.config.Name))
	for _, informer := range l.config.Informers {
		select {
		case <-informer.Synced():
		case <-ctx.Done():
			return
		}
	}
	q := newQueue[K](l.config.Name, l.env.Clock)
	l.queue.Store(q)
	l.AddAll()

	syncCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	syncKey := func(key K) (Result, error) { return l.sync(syncCtx, term, key) }
	workers := &pool[K]{queue: q, limit: l.config.Workers, work: func(key K) { l.work(ctx, q, key, syncKey) }}
	workers.start()
	l.resyncUntilDone(ctx)

	q.ShutDown()
	defer time.AfterFunc(stopGrace, abort).Stop()
	workers.wait()
}

func (l *Loop[T, K]) resyncUntilDone(ctx context.Context) {
	if l.env.ResyncPeriod <= 0 {
		<-ctx.Done()
		return
	}
	for l.pause(ctx, l.env.ResyncPeriod) {
		l.AddAll()
	}
}

// pause reports whether the time passed before ctx ended.
func (l *Loop[T, K]) pause(ctx context.Context, duration time.Duration) bool {
	timer := l.env.Clock.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C():
		return true
	}
}

func (l *Loop[T, K]) work(ctx context.Context, q *queue[K], key K, syncKey func(K) (Result, error)) {
	// A queue that was shut down still hands out its backlog.
	if ctx.Err() != nil {
		q.Done(key)
		return
	}
	result, err := syncKey(key)
	if ctx.Err() == nil {
		l.requeue(ctx, q, key, result, err)
	}
	q.Done(key)

	// After a 429 the worker pauses, or other keys would keep up the load.
	if apierrors.IsTooManyRequests(err) {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		l.pause(ctx, min(time.Duration(max(seconds, 1))*time.Second, maxBackoff))
	}
}

func (l *Loop[T, K]) logger(ctx context.Context, key K) klog.Logger {
	if l.config.LogKey == "" {
		return klog.FromContext(ctx)
	}
	return klog.FromContext(ctx).WithValues(l.config.LogKey, key)
}

func (l *Loop[T, K]) sync(ctx context.Context, term *T, key K) (result Result, err error) {
	l.started.Set(key, l.env.Clock.Now())
	defer l.started.Delete(key)
	ctx, cancel := context.WithTimeout(klog.NewContext(ctx, l.logger(ctx, key)), syncTimeout)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return l.config.Sync(ctx, term, key)
}

func (l *Loop[T, K]) requeue(ctx context.Context, q *queue[K], key K, result Result, err error) {
	switch {
	case err == nil:
		l.successes.Inc()
		q.Forget(key)
		if result.Requeue {
			q.Add(key)
		} else if result.RequeueAfter > 0 {
			q.AddAfter(key, result.RequeueAfter)
		}
		return
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		l.logger(ctx, key).V(2).Info("Another writer came first, syncing again", "err", err)
	default:
		l.failures.Inc()
		l.logger(ctx, key).Error(err, "Sync failed and will be retried")
	}
	q.AddRateLimited(key)
}

func (l *Loop[T, K]) ready() error {
	var errs []error
	for _, informer := range l.config.Informers {
		errs = append(errs, informer.Ready())
	}
	return errors.Join(errs...)
}

func (l *Loop[T, K]) alive() error {
	for _, started := range l.started.All() {
		if busy := l.env.Clock.Since(started); busy > stuckAfter {
			return fmt.Errorf("a worker has been stuck in one sync for %v", busy.Round(time.Second))
		}
	}
	return nil
}
