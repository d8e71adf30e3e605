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

// errUnfitCanary tells the rollout to try the next candidate for the canary namespace.
var errUnfitCanary = errors.New("the namespace cannot take a change")

// canaryPatience is how long writes to the canary may fail before another namespace is tried. Writes keep failing
// behind a dead webhook, for example.
const canaryPatience = 10 * time.Second

// failingCanary tracks since when writes of a bundle to the canary have failed with errors that may be temporary.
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

// canaryCandidates yields the namespaces to try as the canary, best first: the protected namespaces, then the others
// by name. It skips namespaces that are known to refuse a change, but ends with the namespace refused longest ago.
func (r *rollout) canaryCandidates(yield func(string) bool) {
	protected := r.view.protectedNamespaces()
	for _, namespace := range protected {
		if r.records.get(namespace).canBeCanary() && !yield(namespace) {
			return
		}
	}
	// Retry protected namespaces whose writes only failed. An outage must not leave the canary to a tenant.
	for _, namespace := range protected {
		refused := r.records.get(namespace).refusal
		onlyFailed := refused != nil && refused.by == 0
		if onlyFailed && r.clock.Since(refused.at) >= recheckBlocked && !yield(namespace) {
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

// readCanary reads a candidate's ConfigMap from the server, or returns errUnfitCanary. With lastResort it also
// accepts an immutable ConfigMap. namespace is empty if there is no candidate.
func (r *rollout) readCanary(
	ctx context.Context, namespace string, wanted *bundle.Bundle, lastResort bool,
) (canaryConfigMap, error) {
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
	canary.summary, canary.content, err = r.view.readLive(ctx, namespace)
	if err != nil {
		return canary, err
	}
	if canary.summary == nil {
		// A bundle cannot prove that it stays in a ConfigMap that keeps being deleted.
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
	status.exists = true
	status.hasBundle = canary.summary.hasBundle(wanted)
	status.lastWriter = canary.summary.traits().writer
	if r.wanted.predates(wanted, namespace, canary.summary) {
		status.newer = canary.summary.traits().parsed
	}
	if status.hasBundle && canary.summary.writtenAt != 0 {
		now, err := r.cluster.Now(ctx)
		if err != nil {
			return canary, err
		}
		// managedFields rounds the time of the write down to the second, so assume the end of that second.
		status.age = max(0, now.Sub(time.Unix(canary.summary.writtenAt+1, 0)))
	}
	return canary, nil
}

// writeCanary stores the wanted bundle in the canary namespace. It returns errUnfitCanary if admission refuses the
// write, or if writes have failed for canaryPatience.
func (r *rollout) writeCanary(
	ctx context.Context, canary canaryConfigMap, wanted *bundle.Bundle,
) (writeOutcome, error) {
	namespace, started := canary.status.namespace, r.clock.Now()
	logger := klog.FromContext(ctx).WithValues("namespace", namespace)
	creator := r.records.get(namespace).creator()
	err := r.writer.publish(klog.NewContext(ctx, logger), namespace, canary.summary, wanted, creator)
	r.records.noteWrite(ctx, namespace, canary.summary, err, r.clock.Now())
	defer r.workers.Add(namespace) // A worker's sync updates the namespace's record for the gauge.
	switch {
	// A write that admission has mutated counts as made, and then shows as a conflict. Moving on to another
	// namespace would spread content that the guard has not seen.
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
