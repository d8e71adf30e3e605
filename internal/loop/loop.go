package loop

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/internal/events"
)

const (
	syncTimeout = 30 * time.Second
	// stuckAfter is when a sync that ignores its timeout fails liveness.
	stuckAfter = 4 * syncTimeout
	// stopGrace lets a write under way get its reply. One that is cut off
	// could still take effect after the Lease has been released.
	stopGrace = 500 * time.Millisecond
	// maxNamedCaches keeps readiness short for a loop that watches many namespaces.
	maxNamedCaches = 5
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
	// Blocked marks a failure that the sync has reported itself. With no error, it is retried after RequeueAfter.
	Blocked bool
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
	// Tenant, when set, names the owner of a key. No tenant gets more than half of the workers.
	Tenant func(K) string
	// Deadline, when set, orders the keys: the earliest deadline goes first.
	Deadline func(*T, K) time.Time
	// RequestsPerSync is the most that a failing sync sends, if that is more than one. It paces retries.
	RequestsPerSync int
	// About, when set, is the object that gets the Event for a key that keeps failing.
	About func(K) corev1.ObjectReference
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
	// started holds the start time of each sync that is under way.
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
	l := &Loop[T, K]{
		config:    config,
		env:       c.env,
		successes: syncs.WithLabelValues("success"),
		failures:  syncs.WithLabelValues("error"),
	}
	// A closed queue drops keys until the first term, and has put its metrics at zero.
	closed := newQueue(config.Name, c.env, newScheduler[K](0, nil))
	closed.delayingQueue()
	closed.ShutDown()
	l.queue.Store(closed)
	c.loops = append(c.loops, runner[T]{run: l.run, ready: l.ready, alive: l.alive})
	return l, c.env.Metrics.Register(syncs)
}

// Add asks for a sync of a key that has changed. Between terms it does nothing.
func (l *Loop[T, K]) Add(key K) { l.queue.Load().addTo(changed, key) }

// AddFirst is Add for a key that should not wait behind other changes.
func (l *Loop[T, K]) AddFirst(key K) { l.queue.Load().addTo(urgent, key) }

// AddAll puts every key in the backlog, which takes turns with changes. A failing key is paced as a retry.
func (l *Loop[T, K]) AddAll() {
	q := l.queue.Load()
	for _, key := range l.config.Keys() {
		if l.config.HighPriority != nil && l.config.HighPriority(key) && q.failing.Get(key).count == 0 {
			q.addTo(urgent, key)
		} else {
			q.Add(key)
		}
	}
}

func (l *Loop[T, K]) run(ctx context.Context, term *T, problems *events.Reporter) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName(l.config.Name))
	for _, informer := range l.config.Informers {
		select {
		case <-informer.Synced():
		case <-ctx.Done():
			return
		}
	}
	w := newWorker(l, term, problems)
	l.queue.Store(w.queue)
	l.AddAll()

	syncCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	workers := &pool[K]{queue: w.queue, limit: l.config.Workers, work: func(key K) { w.work(ctx, syncCtx, key) }}
	workers.start()
	l.resyncUntilDone(ctx)

	w.queue.ShutDown()
	defer time.AfterFunc(stopGrace, abort).Stop()
	workers.wait()
	w.queue.scheduler.abandon()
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

func (l *Loop[T, K]) ready() error {
	var errs []error
	for _, informer := range l.config.Informers {
		if err := informer.Ready(); err != nil {
			errs = append(errs, err)
		}
	}
	if more := len(errs) - maxNamedCaches; more > 0 {
		errs = append(errs[:maxNamedCaches], fmt.Errorf("%d more caches are not ready", more))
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
