package cluster

import (
	"context"
	"errors"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/internal/paging"
)

const (
	// failureGrace is how long a watch may fail before readiness says so.
	failureGrace = 5 * time.Second
	pageTimeout  = time.Minute
	// backoffReset is how long a watch must last to start its backoff afresh.
	backoffReset = 30 * time.Second
)

// watchBackoff stays short: client-go's default leaves an informer deaf for up
// to a minute after an outage has ended.
func watchBackoff() *wait.Backoff {
	return &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 4, Cap: 2 * time.Second}
}

// errInterrupted sends a broken watch back to a fresh list. Resuming it would
// miss everything if etcd was meanwhile restored to an older revision.
var errInterrupted = errors.New("the watch was interrupted")

var errNoAnswer = errors.New("the API server does not answer")

// run feeds the informer from one reflector after another until ctx ends.
func (i *Informer[S]) run(ctx context.Context) {
	logger := klog.FromContext(ctx).WithValues("resource", i.scope.Resource.Resource)
	ctx = klog.NewContext(ctx, logger)
	_ = watchBackoff().DelayWithReset(clock.RealClock{}, backoffReset).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		round := &round[S]{informer: i, logger: logger}
		reflector := cache.NewReflectorWithOptions(
			&cache.ListWatch{ListWithContextFunc: round.list, WatchFuncWithContext: round.watch},
			nil, store[S]{round},
			cache.ReflectorOptions{Name: i.scope.Resource.Resource, TypeDescription: i.scope.Resource.Resource, Backoff: watchBackoff()})
		if err := reflector.ListAndWatchWithContext(ctx); err != nil {
			logger.V(2).Info("Listing again", "err", err)
		}
		return false, nil
	})
}

// round is one list and the watches that follow it.
type round[S any] struct {
	informer *Informer[S]
	logger   klog.Logger
	// streaming is set while the list arrives as the start of a watch.
	streaming bool
	// watchEnds is when the server is due to end the last watch.
	watchEnds time.Time
}

func (r *round[S]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	i := r.informer
	r.watchEnds, r.streaming = time.Time{}, false
	shrunk := &metainternalversion.List{}
	var err error
	shrunk.ResourceVersion, err = paging.Each(ctx,
		func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, pageTimeout)
			defer cancel()
			return i.watched.list(ctx, i.scope.Namespace, options)
		},
		i.scope.filter(options),
		func(object Object) { shrunk.Items = append(shrunk.Items, i.shrink(object)) })
	if err != nil && ctx.Err() == nil {
		r.observe(err)
	}
	return shrunk, err
}

func (r *round[S]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	i, started := r.informer, time.Now()
	if started.Before(r.watchEnds) {
		return nil, errInterrupted
	}
	// client-go retries a watch that times out for minutes, and tells no one.
	silence := time.AfterFunc(failureGrace, func() { r.observe(errNoAnswer) })
	watcher, err := i.watched.watch(ctx, i.scope.Namespace, i.scope.filter(options))
	silence.Stop()
	switch streaming := options.SendInitialEvents != nil; {
	case ctx.Err() != nil:
		return watcher, err
	case err == nil && reflect.TypeOf(watcher) == reflect.TypeOf(watch.NewEmptyWatch()):
		r.observe(errNoAnswer) // this is how client-go gives up
	case err == nil:
		r.watchEnds = started.Add(time.Duration(*options.TimeoutSeconds)*time.Second - time.Second)
		// A stream can still be refused in its first event; Replace tells of its success.
		if !streaming {
			r.observe(nil)
		}
		r.streaming = streaming
		return watcher, nil
	case apierrors.IsTooManyRequests(err):
		r.observe(err)
		return nil, err // the reflector waits and resumes, which spares the server a list
	case !streaming: // else the reflector falls back to a list, which tells more
		r.observe(err)
	}
	return nil, errInterrupted
}

func (s Scope) filter(options metav1.ListOptions) metav1.ListOptions {
	options.FieldSelector, options.LabelSelector = s.FieldSelector, s.LabelSelector
	return options
}

// watchHealth is the current run of failures, if there is one.
type watchHealth struct {
	err   error
	since time.Time
}

func (h watchHealth) lasting() error {
	if time.Since(h.since) < failureGrace {
		return nil
	}
	return h.err
}

// observe records how a request went, and logs when a run of failures begins or ends.
func (r *round[S]) observe(err error) {
	i := r.informer
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case err != nil && i.health.err == nil:
		i.health.since = time.Now()
		r.logger.Error(err, "Cannot watch, and will keep trying")
	case err == nil && i.health.err != nil:
		r.logger.Info("Watching again")
	}
	i.health.err = err
}
