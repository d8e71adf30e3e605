package rootca

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/loop"
)

var errUnfitCanary = errors.New("the namespace cannot take a change")

// canaryPatience is how long writes to the canary may fail, as they do behind a dead webhook, before another namespace is tried.
const canaryPatience = 10 * time.Second

// failingCanary is a namespace in which a bundle has not been stored, for no reason that the server calls final.
type failingCanary struct {
	namespace string
	bundle    *bundle.Bundle
	since     time.Time
}

// canaryConfigMap is the canary namespace's ConfigMap as the server has it now.
type canaryConfigMap struct {
	status canaryStatus
	// summary is nil if the ConfigMap is missing.
	summary *configMapSummary
	content string
}

// canaryCandidates yields the protected namespaces and then the others by name,
// without those that are known to refuse a change. It ends with the one that was refused longest ago.
func (r *rollout) canaryCandidates(yield func(string) bool) {
	protected := r.view.protectedNamespaces()
	for _, namespace := range protected {
		if r.records.get(namespace).canBeCanary() && !yield(namespace) {
			return
		}
	}
	// Their writes may have failed in an outage, which must not leave the canary to a tenant.
	for _, namespace := range protected {
		refused := r.records.get(namespace).refusal
		if refused != nil && refused.by == 0 && r.clock.Since(refused.at) >= recheckBlocked && !yield(namespace) {
			return
		}
	}
	for _, namespace := range r.view.namespaceNames() {
		if !slices.Contains(protected, namespace) && r.records.get(namespace).canBeCanary() && !yield(namespace) {
			return
		}
	}
	if namespace, since := r.records.longestRefused(); namespace != "" && r.clock.Since(since) >= recheckBlocked {
		yield(namespace)
	}
}

func (r *rollout) readCanary(ctx context.Context, namespace string, wanted *bundle.Bundle, lastResort bool) (canaryConfigMap, error) {
	canary := canaryConfigMap{status: canaryStatus{namespace: namespace}}
	if namespace == "" {
		return canary, nil
	}
	active, err := r.view.isActive(ctx, namespace)
	if err != nil {
		return canary, err
	}
	if !active {
		return canary, errUnfitCanary
	}
	if canary.summary, canary.content, err = r.view.readLive(ctx, namespace); err != nil {
		return canary, err
	}
	if canary.summary == nil {
		// Nothing stays where the ConfigMap keeps being deleted.
		if r.records.get(namespace).repairs().keepsBeingDeleted(wanted, r.clock.Now()) {
			return canary, errUnfitCanary
		}
		return canary, nil
	}
	// An immutable copy may be long out of date, and proves nothing by staying.
	if r.writer.cannotChange(canary.summary) && !lastResort {
		r.records.update(namespace, func(r *record) { r.immutable = true })
		return canary, errUnfitCanary
	}

	status := &canary.status
	status.exists, status.hasBundle, status.lastWriter = true, canary.summary.hasBundle(wanted), canary.summary.traits().writer
	if r.wanted.predates(wanted, namespace, canary.summary) {
		status.newer = canary.summary.traits().parsed
	}
	if status.hasBundle && canary.summary.writtenAt != 0 {
		now, err := r.cluster.Now(ctx)
		if err != nil {
			return canary, err
		}
		// The time of the write is cut to the second.
		status.age = max(0, now.Sub(time.Unix(canary.summary.writtenAt+1, 0)))
	}
	return canary, nil
}

func (r *rollout) writeCanary(ctx context.Context, canary canaryConfigMap, wanted *bundle.Bundle) (writeOutcome, error) {
	namespace, started := canary.status.namespace, r.clock.Now()
	err := r.writer.publish(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("namespace", namespace)), namespace, canary.summary, wanted)
	r.records.noteWrite(ctx, namespace, canary.summary, err, r.clock.Now())
	defer r.workers.Add(namespace) // A sync updates its record for the gauge.
	switch {
	// A mutated write becomes a conflict, since moving on would spread other content than the guard has seen.
	case err == nil || loop.RefusedBy(err) == loop.Mutation:
		r.failing = failingCanary{}
		if canary.summary == nil {
			r.records.update(namespace, func(record *record) { record.stored(nil, wanted, r.clock.Now()) })
		}
		return writeSucceeded, nil
	case loop.RefusedBy(err) == loop.Admission || errors.Is(err, errNamespaceGone):
		return writeFailed, errUnfitCanary
	case loop.IsRefused(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return writeFailed, err
	}
	if r.failing.namespace != namespace || r.failing.bundle != wanted {
		r.failing = failingCanary{namespace: namespace, bundle: wanted, since: started}
	}
	if r.clock.Since(r.failing.since) < canaryPatience {
		return writeFailed, err
	}
	r.records.block(ctx, namespace, canary.summary, err, r.clock.Now())
	return writeFailed, errUnfitCanary
}
