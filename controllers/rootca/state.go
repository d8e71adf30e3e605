package rootca

import (
	"cmp"
	"time"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

const (
	// canaryPeriod is how long a bundle must stay in the canary namespace before it goes to all.
	canaryPeriod = 2 * time.Second
	// recheckHold is how often the guard is asked again while it holds a bundle back or has no answer.
	recheckHold = 5 * time.Second
	// quietPeriod is how long the guard must pass a held bundle when it can only sample the servers.
	quietPeriod = 30 * time.Second
	// sourceDelay is how long a new leader waits for its source to catch up with another replica's.
	// It is twice as long as the kubelet takes to deliver an edit.
	sourceDelay = 3 * time.Minute
)

// phase is how far the wanted bundle has come. docs/internals/architecture.md has the diagram.
type phase string

const (
	// phaseWaiting gives a new leader's source time to deliver what another replica has rolled out.
	phaseWaiting phase = "waiting"
	// phaseVerifying waits for the guard's first verdict. The plan stays as it was.
	phaseVerifying phase = "verifying"
	// phaseHeld keeps back a bundle that would lock pods out.
	phaseHeld phase = "held"
	// phaseCanary tries the bundle in one namespace, and overwrites no other.
	phaseCanary phase = "canary"
	// phaseConflict pauses, because another writer keeps reverting the canary.
	phaseConflict phase = "conflict"
	// phaseEnforcing keeps the bundle in every namespace.
	phaseEnforcing phase = "enforcing"
)

// rolloutState is all that a rollout knows. Only next changes it.
type rolloutState struct {
	phase phase
	plan  plan
	// wanted is the source's bundle.
	wanted *bundle.Bundle
	// approved is the last bundle that passed the guard and the canary in this term.
	approved *bundle.Bundle
	// verdict is the guard's last answer on wanted.
	verdict verdict
	// canarySince is when the canary got the wanted bundle, or zero if the canary does not have it.
	canarySince time.Time
	backoff     conflictBackoff
	// otherWriter is the field manager that reverts the canary. It is set from a conflict until the canary passes.
	otherWriter string
	// waitUntil is when a new leader stops waiting for its source. It is zero for every bundle but a term's first.
	waitUntil time.Time
	// quietSince is when the guard began to pass a held bundle, or zero.
	quietSince time.Time
	// failingSince is when the guard began to have no answer, or zero.
	failingSince time.Time
}

// observation is what one sync has found out so far.
type observation struct {
	now    time.Time
	wanted *bundle.Bundle
	dryRun bool
	canary canaryStatus
	// verdict is zero until the sync has carried out the step askGuard.
	verdict verdict
	// write is zero until the sync has carried out the step writeCanary.
	write writeOutcome
}

// canaryStatus is what next needs to know of the canary. It is read from the server, never from the cache.
type canaryStatus struct {
	// namespace is empty if no namespace can take a change.
	namespace         string
	exists, hasBundle bool
	// lastWriter set the ConfigMap's content at least age ago.
	lastWriter string
	age        time.Duration
	// newer is the canary's bundle, if another replica wrote it after our source last changed.
	newer *bundle.Bundle
}

type writeOutcome int

const (
	notWritten writeOutcome = iota
	writeSucceeded
	writeFailed
)

// step is what a sync must do next.
type step struct {
	action action
	// recheckAfter goes with endSync. Zero waits for a change.
	recheckAfter time.Duration
}

type action int

const (
	endSync action = iota
	askGuard
	writeCanary
)

// next is the rollout's one decision. It lets the workers overwrite namespaces
// only with a bundle that has passed the guard and then stayed in the canary.
func next(s rolloutState, o observation) (rolloutState, step) {
	if s.wanted != o.wanted {
		s = s.begin(o)
	}
	if left := s.waitUntil.Sub(o.now); left > 0 && o.canary.newer != nil && s.verdict.outcome == notAsked {
		s.phase = phaseWaiting
		s.plan = plan{bundle: o.canary.newer, goal: o.canary.newer, policy: fillGaps}
		return s, step{recheckAfter: left}
	}
	if s.phase == phaseWaiting {
		s.phase = phaseVerifying
	}
	if !o.canary.hasBundle || o.canary.namespace != s.plan.canary {
		s.canarySince = time.Time{}
	}
	if o.write != notWritten {
		return s.afterWrite(o)
	}
	canaryDiffers := o.canary.exists && !o.canary.hasBundle
	if wait := s.backoff.wait(s.wanted, o.now); wait > 0 && s.verdict.passed() && canaryDiffers {
		s.otherWriter = o.canary.lastWriter
		return s.pause(phaseConflict, o), step{recheckAfter: wait}
	}

	switch o.verdict.outcome {
	case notAsked:
		// The guard is asked before every write, since the server's certificate may have changed.
		// It is also asked once with no write due, since the canary's copy may be an outdated one.
		if !o.canary.hasBundle || !s.verdict.passed() {
			return s, step{action: askGuard}
		}
		s.failingSince = time.Time{}
	case noAnswer:
		return s.withoutVerdict(o), step{recheckAfter: recheckHold}
	case locksOut:
		return s.holdRollout(o.verdict), step{recheckAfter: recheckHold}
	case safe, unverified:
		s.failingSince = time.Time{}
		// One good answer may come from the one server that is ready.
		if s.phase == phaseHeld && o.verdict.sampled {
			s.quietSince = cmp.Or(s.quietSince, o.now)
			if o.now.Sub(s.quietSince) < quietPeriod {
				return s, step{recheckAfter: recheckHold}
			}
		}
		s.verdict = o.verdict
	}

	switch {
	case o.canary.hasBundle:
		return s.awaitCanary(o)
	case o.dryRun:
		// No write takes effect, so the canary could never pass.
		return s.enforce(""), step{recheckAfter: recheckBlocked}
	case o.canary.namespace == "":
		return s.pause(phaseCanary, o), step{recheckAfter: recheckBlocked}
	case !o.canary.exists:
		// The plan changes after the write, or a worker would create the same ConfigMap.
		s.phase = phaseCanary
		return s, step{action: writeCanary}
	default:
		return s.pause(phaseCanary, o), step{action: writeCanary}
	}
}

// begin starts on a new bundle, and keeps what the workers are doing.
func (s rolloutState) begin(o observation) rolloutState {
	begun := rolloutState{phase: phaseVerifying, wanted: o.wanted, approved: s.approved, plan: s.plan}
	if s.wanted == nil {
		begun.waitUntil = o.now.Add(sourceDelay)
	}
	return begun
}

// pause gives new namespaces the wanted bundle, and leaves the others as they are.
func (s rolloutState) pause(in phase, o observation) rolloutState {
	s.phase = in
	s.plan = plan{bundle: s.wanted, goal: s.wanted, policy: createOnly, canary: o.canary.namespace}
	return s
}

// enforce lets the workers overwrite every namespace but the canary with the wanted bundle.
func (s rolloutState) enforce(canary string) rolloutState {
	s.phase = phaseEnforcing
	s.plan = plan{bundle: s.wanted, goal: s.wanted, policy: overwriteAll, canary: canary}
	return s
}

// withoutVerdict gives new namespaces the bundle in use, so that they need not wait for the guard.
func (s rolloutState) withoutVerdict(o observation) rolloutState {
	if s.plan.bundle == nil {
		s.plan.bundle = o.verdict.inUse
	}
	s.plan.goal = s.wanted
	s.quietSince = time.Time{}
	s.failingSince = cmp.Or(s.failingSince, o.now)
	return s
}

// holdRollout keeps back the wanted bundle, and has the workers write the bundle in use instead.
func (s rolloutState) holdRollout(v verdict) rolloutState {
	s = rolloutState{phase: phaseHeld, wanted: s.wanted, approved: s.approved, verdict: v, backoff: s.backoff}
	s.plan = plan{bundle: v.inUse, goal: s.wanted, policy: fillGaps}
	// A bundle that was only found in the cluster is not imposed on other namespaces.
	if v.inUse != nil && sameBundle(v.inUse, s.approved) {
		s.plan.policy = overwriteAll
	}
	return s
}

// afterWrite starts the canary period if the write to the canary succeeded.
func (s rolloutState) afterWrite(o observation) (rolloutState, step) {
	if o.write == writeSucceeded {
		s.canarySince = o.now
		if o.canary.exists {
			s.backoff = s.backoff.overwritten(s.wanted, o.now)
		}
	}
	return s.pause(phaseCanary, o), step{recheckAfter: canaryPeriod}
}

// awaitCanary approves the wanted bundle once it has stayed in the canary for canaryPeriod.
func (s rolloutState) awaitCanary(o observation) (rolloutState, step) {
	if s.phase == phaseEnforcing && s.approved == s.wanted {
		return s.enforce(o.canary.namespace), step{}
	}
	if s.canarySince.IsZero() {
		// If an earlier leader wrote the canary, the time since that write counts.
		s.canarySince = o.now.Add(-o.canary.age)
	}
	if left := canaryPeriod - o.now.Sub(s.canarySince); left > 0 {
		return s.pause(phaseCanary, o), step{recheckAfter: left}
	}
	if s.otherWriter != "" {
		s.otherWriter, s.backoff = "", s.backoff.ended()
	}
	s.approved = s.wanted
	return s.enforce(o.canary.namespace), step{}
}
