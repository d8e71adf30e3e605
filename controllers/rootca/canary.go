package rootca

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

var errUnfitCanary = errors.New("the namespace cannot take a change")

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
	for _, namespace := range slices.Sorted(slices.Values(r.view.namespaceNames())) {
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
	if canary.summary, canary.content, err = r.view.readLive(ctx, namespace); err != nil || canary.summary == nil {
		return canary, err
	}
	// An immutable copy may be long out of date, and proves nothing by staying.
	if r.writer.cannotChange(canary.summary) && !lastResort {
		r.records.update(namespace, func(r *record) { r.immutable = true })
		return canary, errUnfitCanary
	}

	status := &canary.status
	status.exists, status.hasBundle, status.lastWriter = true, canary.summary.hasBundle(wanted), canary.summary.writer.Value()
	if r.wanted.predates(wanted, namespace, canary.summary) {
		status.newer = canary.summary.parsed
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
	namespace := canary.status.namespace
	err := r.writer.publish(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("namespace", namespace)), namespace, canary.summary, wanted)
	r.records.noteWrite(ctx, namespace, canary.summary, err, r.clock.Now())
	r.workers.Add(namespace) // A sync updates its record for the gauge.
	switch {
	// A mutated write becomes a conflict, since moving on would spread other content than the guard has seen.
	case err == nil || loop.RefusedBy(err) == loop.Mutation:
		return writeSucceeded, nil
	case loop.RefusedBy(err) == loop.Admission || errors.Is(err, errNamespaceGone):
		return writeFailed, errUnfitCanary
	}
	return writeFailed, err
}
