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

// syncNamespace is the workers' sync.
func (p *publisher) syncNamespace(ctx context.Context, t *term, namespace string) (loop.Result, error) {
	started := p.clock.Now()
	result, err := p.applyPlan(ctx, t, namespace)
	switch {
	case errors.Is(err, errNamespaceGone) && p.view.only != "":
		klog.FromContext(ctx).V(2).Info("Waiting for the namespace to be created")
		t.records.forget(namespace)
		t.records.update(namespace, func(r *record) { r.atGoal = false })
		result, err = loop.Result{RequeueAfter: recheckMissing}, nil
	case errors.Is(err, errNamespaceGone):
		t.records.forget(namespace)
		p.writer.forget(namespace)
		err = nil
	case err != nil:
		t.records.update(namespace, func(r *record) { r.atGoal = false })
	}
	p.metrics.observeSync(p.clock.Since(started), err)
	if by := loop.RefusedBy(err); by == loop.Admission || by == loop.Mutation {
		result, err = loop.Result{RequeueAfter: recheckBlocked, Blocked: true}, nil
	}
	t.records.notePermission(ctx, namespace, err)
	return result, err
}

// applyPlan returns errNamespaceGone for a namespace that is not active.
func (p *publisher) applyPlan(ctx context.Context, t *term, namespace string) (loop.Result, error) {
	current, err := p.view.readActive(ctx, namespace)
	if err != nil {
		return loop.Result{}, err
	}
	plan, err := t.planner.plan(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	t.published.Store(plan.bundle)
	immutable := p.writer.cannotChange(current)
	t.records.update(namespace, func(r *record) {
		r.atGoal, r.immutable, r.existed = current.hasBundle(plan.goal), immutable, r.existed || current != nil
	})

	needsWrite := plan.needsWrite(namespace, current) ||
		(plan.policy == overwriteAll && current.hasBundle(plan.bundle) && p.writer.owesMetadata(namespace, current))
	repairs, now := t.records.get(namespace).repairs(), p.clock.Now()
	// A pruner may come only every few minutes, and never meet the pause.
	if needsWrite && current == nil && repairs.keepsBeingDeleted(plan.bundle, now) {
		t.records.reportConflict(ctx, namespace, nil)
	}
	switch wait := repairs.wait(current, plan.bundle, now); {
	case needsWrite && wait > 0:
		t.records.update(namespace, func(r *record) { r.atGoal = false })
		t.records.reportConflict(ctx, namespace, current)
		return loop.Result{RequeueAfter: wait}, nil
	case needsWrite:
		if err := p.write(ctx, t, namespace, current, plan); err != nil {
			return loop.Result{}, err
		}
	case current.hasBundle(plan.bundle) || plan.policy == fillGaps:
		t.records.unblock(namespace)
	case immutable && plan.bundle != nil && plan.bundle == plan.goal:
		// The rollout may be waiting for a canary, and this tells why the namespace is none.
		t.records.noteWrite(ctx, namespace, current, errImmutable, p.clock.Now())
		return loop.Result{}, errImmutable
	}

	// A conflict is over once a whole pause has passed with nothing to repair.
	if r := t.records.get(namespace); r.inConflict {
		repairs, now = r.repairs(), p.clock.Now()
		if wait := repairs.longestWait(plan.bundle, now); wait > 0 {
			return loop.Result{RequeueAfter: wait}, nil
		}
		t.records.endConflict(namespace)
	}
	return loop.Result{}, nil
}

func (p *publisher) write(ctx context.Context, t *term, namespace string, current *configMapSummary, plan plan) error {
	err := p.writer.publish(ctx, namespace, current, plan.bundle)
	now := p.clock.Now()
	t.records.noteWrite(ctx, namespace, current, err, now)
	if stored := err == nil || loop.RefusedBy(err) == loop.Mutation; stored && !p.cluster.DryRun() {
		t.records.update(namespace, func(r *record) {
			r.atGoal = plan.bundle == plan.goal
			r.stored(current, plan.bundle, now)
		})
	}
	return err
}
