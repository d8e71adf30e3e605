package fleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/quietlog"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	// workers only read from home, so no target can hold one up for longer than it takes to stop.
	workers     = 8
	readTimeout = 10 * time.Second
	// quietRetries is how often a read or an update may fail in passing before that is reported.
	quietRetries = 6
	// maxStarting bounds the targets whose first lists are in flight.
	maxStarting = 32
)

// term is the members of a fleet in one term of leadership.
type term struct {
	fleet    *Fleet
	queue    workqueue.TypedRateLimitingInterface[cache.ObjectName]
	problems *events.Reporter
	starting *semaphore.Weighted
	log      quietlog.Repeats

	mu      sync.Mutex
	members map[cache.ObjectName]*member
}

func newTerm(f *Fleet) *term {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](100*time.Millisecond, maxBackoff)
	return &term{
		fleet: f, problems: f.events.NewReporter(), starting: semaphore.NewWeighted(maxStarting), members: map[cache.ObjectName]*member{},
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(backoff, workqueue.TypedRateLimitingQueueConfig[cache.ObjectName]{Name: name}),
	}
}

func (t *term) run(ctx context.Context) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for t.processNext(ctx) {
			}
		})
	}
	t.problems.Run(ctx)
	t.queue.ShutDown()
	running.Wait()
	for _, m := range t.snapshot() {
		m.stop()
	}
}

func (t *term) processNext(ctx context.Context) bool {
	name, shutDown := t.queue.Get()
	if shutDown {
		return false
	}
	defer t.queue.Done(name)
	if ctx.Err() != nil {
		return true
	}
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("target", name.String()))
	if err := t.sync(ctx, name); err != nil && ctx.Err() == nil {
		t.log.Error(klog.FromContext(ctx), string(apierrors.ReasonForError(err)), err, "Cannot read the target's Secret, and will keep trying")
		t.queue.AddRateLimited(name)
	} else {
		t.queue.Forget(name)
	}
	return true
}

func (t *term) sync(ctx context.Context, name cache.ObjectName) error {
	summary := t.fleet.lookup(name)
	if !summary.isTarget {
		t.remove(ctx, name)
		return nil
	}
	// What the metadata tells must take effect however slow the read is.
	if m := t.member(name); m != nil && m.uid != summary.uid {
		t.remove(ctx, name)
	} else if m != nil && summary.paused {
		m.pause()
	}
	readCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	secret, err := t.fleet.secrets.Secrets(name.Namespace).Get(readCtx, name.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		t.update(ctx, name, secret.UID, t.fleet.config.Selection.Parse(secret))
	case apierrors.IsNotFound(err):
		t.remove(ctx, name)
		return nil
	case apierrors.IsForbidden(err) || t.queue.NumRequeues(name) >= quietRetries:
		t.update(ctx, name, summary.uid, unreadable(summary.paused, err))
	}
	return err
}

func unreadable(paused bool, err error) targets.Spec {
	return targets.Spec{
		Paused: paused, Refusal: fmt.Errorf("it cannot be read: %w", err),
		Digest: sha256.Sum256(fmt.Append(nil, "unreadable", paused, apierrors.ReasonForError(err))),
	}
}

// update starts a member for a Secret that is new, even if an earlier one had its name.
func (t *term) update(ctx context.Context, name cache.ObjectName, uid types.UID, spec targets.Spec) {
	if m := t.member(name); m != nil && m.uid == uid {
		m.update(spec)
		return
	}
	t.remove(ctx, name)
	m := startMember(ctx, t, name, uid, spec)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.members[name] = m
}

func (t *term) remove(ctx context.Context, name cache.ObjectName) {
	m := t.member(name)
	if m == nil {
		return
	}
	m.stop()
	klog.FromContext(ctx).Info("The target has left the fleet")
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.members, name)
}

func (t *term) member(name cache.ObjectName) *member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.members[name]
}

func (t *term) snapshot() []*member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.members))
}
