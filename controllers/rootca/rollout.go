package rootca

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// searchTime is how long one sync looks for a canary before it starts over with a fresh verdict.
const searchTime = 2 * time.Second

// workers is how a planner has namespaces synced again.
type workers interface {
	Add(namespace string)
	AddAll()
}

// rollout is the planner of a publisher with a Source, for one term of leadership. It gathers observations, lets the
// function next decide, and carries out the steps that next returns.
type rollout struct {
	cluster  *cluster.Cluster
	clock    clock.PassiveClock
	wanted   *wantedBundle
	guard    *guard
	view     *view
	writer   *writer
	records  *records
	problems *events.Reporter
	workers  workers

	// The remaining fields are written only by the rollout's single worker.
	failing   failingCanary
	state     atomic.Pointer[rolloutState]
	candidate atomic.Pointer[string]
}

func (r *rollout) current() rolloutState {
	if s := r.state.Load(); s != nil {
		return *s
	}
	return rolloutState{}
}

func (r *rollout) plan(context.Context) (plan, error) { return r.current().plan, nil }

// dependsOn reports whether a change in a namespace calls for a sync.
func (r *rollout) dependsOn(namespace string) bool {
	candidate := r.candidate.Load()
	return namespace == metav1.NamespaceSystem || (candidate != nil && *candidate == namespace)
}

func (r *rollout) sync(ctx context.Context) (result loop.Result, err error) {
	defer func() { r.records.notePermission(ctx, "", err) }()
	started := r.clock.Now()
	check := r.guard.newCheck(r.wanted.bundle.Load(), r.current().approved)
	for namespace := range r.canaryCandidates {
		// This is set before the read, so that no later change goes unnoticed.
		r.candidate.Store(&namespace)
		result, err = r.advance(ctx, check, namespace, false)
		if !errors.Is(err, errUnfitCanary) {
			return result, err
		}
		if r.clock.Since(started) > searchTime {
			return loop.Result{Requeue: true}, nil
		}
	}
	// Where every namespace has the bundle already, even an immutable copy can show that it stays.
	namespace, err := r.view.allHave(ctx, check.wanted)
	if err != nil {
		return loop.Result{}, err
	}
	return r.advance(ctx, check, namespace, true)
}

// advance runs the state machine with one namespace as the canary, or with none.
func (r *rollout) advance(
	ctx context.Context, check *guardCheck, namespace string, lastResort bool,
) (loop.Result, error) {
	canary, err := r.readCanary(ctx, namespace, check.wanted, lastResort)
	if err != nil {
		return loop.Result{}, err
	}
	o := observation{wanted: check.wanted, dryRun: r.cluster.DryRun(), canary: canary.status}
	for {
		o.now = r.clock.Now()
		s, step := next(r.current(), o)
		r.transition(ctx, s, canary)
		switch step.action {
		case askGuard:
			o.verdict, err = check.verdict(ctx, namespace, canary.content)
		case writeCanary:
			o.write, err = r.writeCanary(ctx, canary, check.wanted)
		case endSync:
			r.reportGuardFailure(ctx, s, err)
			return loop.Result{RequeueAfter: step.recheckAfter, Blocked: err != nil && !s.failingSince.IsZero()}, err
		}
	}
}

// transition makes s the state, hands its plan to the workers, and reports what has changed.
func (r *rollout) transition(ctx context.Context, s rolloutState, canary canaryConfigMap) {
	previous := r.current()
	if previous.otherWriter != "" && s.phase == phaseEnforcing {
		r.records.resetBackoffs()
	}
	r.state.Store(&s)
	if s.plan.extends(previous.plan) {
		r.workers.AddAll()
	} else if s.plan.canary != previous.plan.canary && previous.plan.canary != "" {
		r.workers.Add(previous.plan.canary)
	}
	logTransition(ctx, previous, s)
	r.reportTransition(ctx, previous, s, canary)
}

func logTransition(ctx context.Context, previous, s rolloutState) {
	if s.phase == previous.phase && s.wanted == previous.wanted {
		return
	}
	logger := klog.FromContext(ctx).WithValues("fingerprint", s.wanted.Digest.String())
	logger.V(2).Info("The rollout is in a new phase", "phase", s.phase, "canary", s.plan.canary)
	if previous.phase == phaseHeld && s.wanted == previous.wanted {
		logger.Info("No longer holding back the root CA")
	}
	if s.phase == phaseEnforcing {
		logger.Info("Keeping the root CA in every namespace")
	}
}

// Keys of the rollout's problems. The slash keeps them apart from namespaces.
const (
	heldKey     = "rollout/held"
	conflictKey = "rollout/conflict"
	waitingKey  = "rollout/waiting"
	guardKey    = "rollout/guard"
)

// guardGrace is how long the guard may have no answer before that is reported.
const guardGrace = 10 * time.Second

func (r *rollout) reportGuardFailure(ctx context.Context, s rolloutState, err error) {
	if s.failingSince.IsZero() {
		r.problems.Resolve(guardKey)
	} else if err != nil && r.clock.Since(s.failingSince) >= guardGrace {
		message := fmt.Sprintf("Not publishing the bundle %.12s, because it cannot be checked against the API servers",
			s.wanted.Digest)
		r.problems.Report(ctx, guardKey, events.Problem{Reason: "RootCAGuardFailing", Message: message, Cause: err})
	}
}

// reportTransition reports the problems that begin with a transition, and resolves those that end with it.
func (r *rollout) reportTransition(ctx context.Context, previous, s rolloutState, canary canaryConfigMap) {
	sameWanted := s.wanted == previous.wanted
	switch {
	case s.phase != phaseHeld:
		r.problems.Resolve(heldKey)
	case previous.phase != phaseHeld || previous.verdict.subject != s.verdict.subject:
		r.problems.Report(ctx, heldKey, heldProblem(s.wanted, s.verdict))
	}
	if s.phase != phaseWaiting {
		r.problems.Resolve(waitingKey)
	} else {
		r.problems.Report(ctx, waitingKey, sourceBehindProblem(s))
	}
	switch {
	case s.otherWriter == "":
		r.problems.Resolve(conflictKey)
	// A canary that admission alters is blocked, and has been reported with that cause.
	case s.otherWriter != previous.otherWriter && !r.records.get(canary.status.namespace).isBlocked():
		r.problems.Report(ctx, conflictKey, contestedProblem(canary, s.otherWriter))
	}
	if s.verdict.outcome == unverified && (!sameWanted || previous.verdict.outcome != unverified) {
		r.problems.Notify(ctx, events.Problem{Reason: "RootCAUnverified", Message: fmt.Sprintf(
			"Publishing the bundle %.12s, though %s.", s.wanted.Digest, s.verdict.finding)})
	}
}

func sourceBehindProblem(s rolloutState) events.Problem {
	message := fmt.Sprintf("Waiting up to %v for the source of the root CA to change: "+
		"another replica has rolled out the bundle %.12s since this one got %.12s.",
		sourceDelay, s.plan.bundle.Digest, s.wanted.Digest)
	return events.Problem{Reason: "RootCASourceBehind", Message: message}
}

func contestedProblem(canary canaryConfigMap, otherWriter string) events.Problem {
	message := fmt.Sprintf("Pausing the rollout, and only creating missing ConfigMaps: "+
		"the field manager %q keeps putting back another bundle. Give both the same file, or turn its publisher off "+
		"(for kube-controller-manager: --controllers=*,-root-ca-cert-publisher).", otherWriter)
	about := referenceTo(canary.status.namespace, canary.summary)
	return events.Problem{About: about, Reason: "RootCAContested", Message: message}
}

func heldProblem(wanted *bundle.Bundle, v verdict) events.Problem {
	return events.Problem{Reason: "RootCAHeld", Message: fmt.Sprintf(
		"Holding back the bundle %.12s: %s, or pass --root-ca-skip-verify.", wanted.Digest, v.finding)}
}
