// Package loop is the one worker loop: a controller is its watches and a sync
// function, and everything else about running it is here.
package loop

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/internal/quietlog"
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

// Config describes one loop over keys of type K.
type Config[K comparable] struct {
	Name      string
	Workers   int
	Informers []Informer
	// Keys lists what to sync when a term begins and at each resync.
	Keys func() []K
	// Urgent, when set, picks those of Keys that go ahead of the rest.
	Urgent func(K) bool
	// Sync brings one key in order. It is called again after the time that it
	// returns, if that is positive, and with backoff after an error.
	Sync func(context.Context, K) (time.Duration, error)
	// Reset, when set, drops what the controller learned in a term that has ended.
	Reset func()
}

// Loop implements controllers.Controller.
type Loop[K comparable] struct {
	config Config[K]
	env    controllers.Env
	queue  atomic.Pointer[queue[K]]
	// busySince holds, for each worker, when its current sync began.
	busySince           []atomic.Pointer[time.Time]
	successes, failures prometheus.Counter
}

// New returns a loop that does nothing until it is run.
func New[K comparable](env controllers.Env, config Config[K]) (*Loop[K], error) {
	if config.Workers < 1 {
		return nil, fmt.Errorf("%s needs at least one worker", config.Name)
	}
	syncs := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name:        "credkeeper_controller_syncs_total",
		Help:        "Syncs, by controller and result.",
		ConstLabels: prometheus.Labels{"controller": config.Name},
	}, []string{"result"})
	l := &Loop[K]{
		config:    config,
		env:       env,
		busySince: make([]atomic.Pointer[time.Time], config.Workers),
		successes: syncs.WithLabelValues("success"),
		failures:  syncs.WithLabelValues("error"),
	}
	// A closed queue drops keys until the first term, and has put its metrics at zero.
	closed := newQueue[K](config.Name, env.Clock)
	closed.ShutDown()
	l.queue.Store(closed)
	return l, env.Metrics.Register(syncs)
}

// Add asks for a sync of key. Between terms it does nothing.
func (l *Loop[K]) Add(key K) { l.queue.Load().Add(key) }

// AddFirst is Add, ahead of all keys that were merely added.
func (l *Loop[K]) AddFirst(key K) { l.queue.Load().addFirst(key) }

// AddAll asks for a sync of every key.
func (l *Loop[K]) AddAll() {
	for _, key := range l.config.Keys() {
		if l.config.Urgent != nil && l.config.Urgent(key) {
			l.AddFirst(key)
		} else {
			l.Add(key)
		}
	}
}

// Run implements controllers.Controller.
func (l *Loop[K]) Run(ctx context.Context) {
	ctx = quietlog.Context(klog.NewContext(ctx, klog.FromContext(ctx).WithName(l.config.Name)))
	for _, informer := range l.config.Informers {
		select {
		case <-informer.Synced():
		case <-ctx.Done():
			return
		}
	}
	if l.config.Reset != nil {
		defer l.config.Reset()
	}
	q := newQueue[K](l.config.Name, l.env.Clock)
	l.queue.Store(q)
	l.AddAll()

	syncCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	var workers sync.WaitGroup
	for worker := range l.config.Workers {
		workers.Go(func() { l.work(ctx, syncCtx, q, &l.busySince[worker]) })
	}
	l.resyncUntilDone(ctx)

	q.ShutDown()
	defer time.AfterFunc(stopGrace, abort).Stop()
	workers.Wait()
}

func (l *Loop[K]) resyncUntilDone(ctx context.Context) {
	if l.env.ResyncPeriod <= 0 {
		<-ctx.Done()
		return
	}
	for l.pause(ctx, l.env.ResyncPeriod) {
		l.AddAll()
	}
}

// pause reports whether the time passed before ctx ended.
func (l *Loop[K]) pause(ctx context.Context, duration time.Duration) bool {
	timer := l.env.Clock.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C():
		return true
	}
}

func (l *Loop[K]) work(term, syncCtx context.Context, q *queue[K], busySince *atomic.Pointer[time.Time]) {
	for {
		key, shutDown := q.Get()
		if shutDown {
			return
		}
		// A queue that was shut down still hands out its backlog.
		if term.Err() != nil {
			q.Done(key)
			continue
		}
		busySince.Store(new(l.env.Clock.Now()))
		after, err := l.sync(syncCtx, key)
		busySince.Store(nil)
		if term.Err() == nil {
			l.requeue(term, q, key, after, err)
		}
		q.Done(key)

		// Backoff for one key is no relief to the server while others are waiting.
		if apierrors.IsTooManyRequests(err) {
			seconds, _ := apierrors.SuggestsClientDelay(err)
			l.pause(term, min(time.Duration(max(seconds, 1))*time.Second, maxBackoff))
		}
	}
}

func (l *Loop[K]) sync(ctx context.Context, key K) (after time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return l.config.Sync(ctx, key)
}

func (l *Loop[K]) requeue(ctx context.Context, q *queue[K], key K, after time.Duration, err error) {
	switch {
	case err == nil:
		l.successes.Inc()
		q.Forget(key)
		if after > 0 {
			q.AddAfter(key, after)
		}
		return
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		klog.FromContext(ctx).V(2).Info("Another writer came first, syncing again", "key", key, "err", err)
	default:
		l.failures.Inc()
		klog.FromContext(ctx).Error(err, "Sync failed and will be retried", "key", key)
	}
	q.AddRateLimited(key)
}

// Ready implements controllers.Controller.
func (l *Loop[K]) Ready() error {
	var errs []error
	for _, informer := range l.config.Informers {
		errs = append(errs, informer.Ready())
	}
	return errors.Join(errs...)
}

// Alive implements controllers.Controller.
func (l *Loop[K]) Alive() error {
	for worker := range l.busySince {
		if since := l.busySince[worker].Load(); since != nil && l.env.Clock.Since(*since) > stuckAfter {
			return fmt.Errorf("a worker has been stuck in one sync for %v", l.env.Clock.Since(*since).Round(time.Second))
		}
	}
	return nil
}
