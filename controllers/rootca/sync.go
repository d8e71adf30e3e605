package rootca

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// recheckBlocked is how often a blocked namespace is tried again. Quotas and
	// policies are not watched, since that would take more permissions.
	recheckBlocked = 15 * time.Second
	// recheckMissing is how often the one namespace in scope is looked for, since it cannot be watched.
	recheckMissing = 5 * time.Second
)

// syncNamespace applies the plan to one namespace, and records the outcome in the metrics and Events.
func (p *publisher) syncNamespace(ctx context.Context, state *publisherState, namespace string) (loop.Result, error) {
	started := p.clock.Now()
	result, err := p.applyPlan(ctx, state, namespace)
	switch {
	case errors.Is(err, errNamespaceGone) && p.view.only != "":
		klog.FromContext(ctx).V(2).Info("Waiting for the namespace to be created")
		state.records.forget(namespace)
		// A fresh record makes the gauge count the missing namespace as behind.
		state.records.update(namespace, func(r *record) { r.atGoal = false })
		result, err = loop.Result{RequeueAfter: recheckMissing}, nil
	case errors.Is(err, errNamespaceGone):
		state.records.forget(namespace)
		p.writer.forget(namespace)
		err = nil
	case err != nil:
		state.records.update(namespace, func(r *record) { r.atGoal = false })
	}
	p.metrics.observeSync(p.clock.Since(started), err)
	if by := loop.RefusedBy(err); by == loop.Admission || by == loop.Mutation {
		result, err = loop.Result{RequeueAfter: recheckBlocked, Blocked: true}, nil
	}
	state.records.notePermission(ctx, namespace, err)
	return result, err
}

// applyPlan writes a namespace's ConfigMap if the plan calls for that. It returns errNamespaceGone for a namespace that
// is not active.
func (p *publisher) applyPlan(ctx context.Context, state *publisherState, namespace string) (loop.Result, error) {
	current, err := p.view.readActive(ctx, namespace)
	if err != nil {
		return loop.Result{}, err
	}
	plan, err := state.planner.plan(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	state.published.Store(plan.bundle)
	immutable := p.writer.cannotChange(current)
	state.records.update(namespace, func(r *record) {
		r.atGoal = current.hasBundle(plan.goal)
		r.immutable = immutable
		r.existed = r.existed || current != nil
		r.wasImmutable = r.wasImmutable || current.isOrReplacedImmutable()
	})

	needsWrite := plan.needsWrite(namespace, current) ||
		(plan.policy == overwriteAll && current.hasBundle(plan.bundle) && p.writer.owesMetadata(namespace, current))
	repairs, now := state.records.get(namespace).repairs(), p.clock.Now()
	// Report repeated deletes even if no pause is due: a GitOps tool may prune only every few minutes.
	if needsWrite && current == nil && repairs.keepsBeingDeleted(plan.bundle, now) {
		state.records.reportConflict(ctx, namespace, nil)
	}
	wait := repairs.wait(current, plan.bundle, now)
	switch {
	case needsWrite && wait > 0:
		state.records.update(namespace, func(r *record) { r.atGoal = false })
		state.records.reportConflict(ctx, namespace, current)
		return loop.Result{RequeueAfter: wait}, nil
	case needsWrite:
		if err := p.write(ctx, state, namespace, current, plan); err != nil {
			return loop.Result{}, err
		}
	case current.hasBundle(plan.bundle) || plan.policy == fillGaps:
		state.records.unblock(namespace)
	case immutable && plan.bundle != nil && plan.bundle == plan.goal:
		// The rollout may be waiting for a canary, and the Event tells why this namespace cannot be the canary.
		state.records.noteWrite(ctx, namespace, current, errImmutable, p.clock.Now())
		return loop.Result{}, errImmutable
	}

	// A conflict is over once a whole pause has passed with nothing to repair.
	if r := state.records.get(namespace); r.inConflict {
		if wait := r.repairs().longestWait(plan.bundle, p.clock.Now()); wait > 0 {
			return loop.Result{RequeueAfter: wait}, nil
		}
		state.records.endConflict(namespace)
	}
	return loop.Result{}, nil
}

// write stores the plan's bundle in a namespace, and updates the namespace's record.
func (p *publisher) write(
	ctx context.Context, state *publisherState, namespace string, current *configMapSummary, plan plan,
) error {
	err := p.writer.publish(ctx, namespace, current, plan.bundle, state.records.get(namespace).creator())
	now := p.clock.Now()
	state.records.noteWrite(ctx, namespace, current, err, now)
	if stored := err == nil || loop.RefusedBy(err) == loop.Mutation; stored && !p.cluster.DryRun() {
		state.records.update(namespace, func(r *record) {
			r.atGoal = plan.bundle == plan.goal
			r.stored(current, plan.bundle, now)
		})
	}
	return err
}
