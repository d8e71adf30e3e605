package fleet

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	// maxBackoff is the longest time from the start of one try to the start of the next.
	maxBackoff = 30 * time.Second
	// servingCheckPeriod is how often a serving target's readiness is read with no sign of trouble.
	// That takes no request, and finds a worker that is stuck.
	servingCheckPeriod = time.Minute
	// watchfulFor is how long after a sign of trouble the readiness is read as often as an unready target's.
	// A watch counts as failing only after some seconds.
	watchfulFor        = 10 * time.Second
	unreadyCheckPeriod = time.Second
	// unreadyProbePeriod is how often a target is probed whose server answers, but which is not ready.
	unreadyProbePeriod = 10 * time.Second
	// unreadyGrace is how long a target may be unready without an Event.
	unreadyGrace = 15 * time.Second
	// failuresUntilUnreachable is more than one, so that a single slow reply stops nothing.
	failuresUntilUnreachable = 2
	// quietUpdates is how often an update of the credentials may fail in passing before that is reported.
	quietUpdates = 6
)

// next is a member's one decision. It runs a target only on a connection that the Secret's present
// server has accepted, and lets a bundle take effect only with the credentials that came with it.
func next(s memberState, o observation) (memberState, step) {
	switch o.action {
	case awaitEdit:
		s = s.withVersion(o.spec)
	case connect, connectAsBefore, connectWithFormerToken:
		return s.afterConnect(o)
	case start:
		if o.err == nil {
			s.instance = instanceRunning
			s.run = runState{unreadySince: o.now}
			return s, step{action: awaitLists}
		}
	case stop:
		s.instance = noInstance
		// A probe has just failed, so connecting again can wait.
		if s.phase == phaseUnreachable && !s.paused {
			return s, step{action: sleep, duration: unreadyCheckPeriod}
		}
	case updateCredentials:
		return s.afterUpdate(o), step{action: checkReadiness}
	case checkReadiness:
		return s.afterReadiness(o)
	case probe:
		return s.afterProbe(o)
	case awaitTrouble:
		if o.troubled {
			s.run.watchfulUntil = o.now.Add(watchfulFor)
		}
	case awaitLists, sleep:
	}
	return s.resume(o.now)
}

// resume picks the next step from the state alone.
func (s memberState) resume(now time.Time) (memberState, step) {
	switch {
	case s.instance == instanceObsolete:
		return s, step{action: stop}
	case s.paused:
		return s.enter(phasePaused), step{action: awaitEdit}
	case s.valid.Connection == nil:
		return s.enter(phaseRefused), step{action: awaitEdit}
	case s.instance == noInstance:
		if s.phase != phaseUnreachable {
			s = s.enter(phaseStarting)
		}
		s.attempt = attempt{began: now}
		return s, step{action: connect}
	case s.instance == instanceBuilt:
		return s, step{action: start}
	case (s.untried || s.run.failedUpdates > 0) && !now.Before(s.run.nextUpdate):
		return s, step{action: updateCredentials}
	}
	return s, step{action: checkReadiness}
}

// enter changes the phase, and ends the problems that belong to other phases.
func (s memberState) enter(next phase) memberState {
	s.phase = next
	s.wasServed = s.wasServed || next == phaseServing
	if next != phaseUnreachable {
		s.problems[aboutConnectivity] = problem{}
	}
	if next != phaseUnready {
		s.problems[aboutReadiness] = problem{}
	}
	return s
}

func (s memberState) withoutInstance() memberState {
	if s.instance != noInstance {
		s.instance = instanceObsolete
	}
	return s
}

// withVersion takes in a new version of the Secret. An invalid version can only pause or resume the target.
func (s memberState) withVersion(spec targets.Spec) memberState {
	s.paused = spec.Paused
	s.run.nextUpdate = time.Time{}
	// An instance that has not started yet is cheaper to build again than to update.
	if spec.Paused || s.instance == instanceBuilt {
		s = s.withoutInstance()
	}
	hadValid := s.valid.Connection != nil
	if spec.Refusal != nil {
		s.problems[aboutSecret] = refused(spec.Refusal, hadValid)
		return s
	}
	s.problems[aboutSecret] = problem{}

	sameServer := hadValid && kubeconfig.SameServer(spec.Connection, s.valid.Connection)
	if !sameServer || !sameControllers(spec, s.valid) {
		s = s.withoutInstance()
	}
	if !sameServer {
		s.accepted = nil
		s.problems[aboutConnectivity] = problem{}
	}
	// An earlier bundle can stand in for an invalid one only if its credentials have worked on this server.
	if s.accepted == nil || !spec.HasRootCA() {
		s.inEffect.rootCA, s.inEffect.rootCARefusal = nil, nil
	}
	s.valid = spec
	s.failedProbes = 0
	s.untried = s.accepted != nil && !kubeconfig.SameCredentials(spec.Connection, s.accepted)
	if s.untried {
		return s
	}
	return s.takeEffect()
}

// sameControllers reports whether two versions of a Secret call for the same controllers with the same settings.
func sameControllers(a, b targets.Spec) bool {
	return a.Namespace == b.Namespace &&
		a.CANamespace == b.CANamespace &&
		reflect.DeepEqual(a.AccountNamespaces, b.AccountNamespaces) &&
		a.HasRootCA() == b.HasRootCA()
}

// accept notes that the server works with the Secret's newest valid credentials.
func (s memberState) accept() memberState {
	s.accepted = s.valid.Connection
	s.untried = false
	return s.takeEffect()
}

func (s memberState) takeEffect() memberState {
	s.inEffect.credentialIssued, s.inEffect.credentialExpiry = kubeconfig.Lifetime(s.valid.Connection)
	s.problems[aboutCredentials] = problem{}
	s.inEffect.rootCARefusal = s.valid.RootCARefusal
	if s.valid.RootCARefusal != nil {
		s.problems[aboutRootCA] = refused(s.valid.RootCARefusal, s.inEffect.rootCA != nil)
		return s
	}
	s.inEffect.rootCA = s.valid.RootCA
	s.problems[aboutRootCA] = problem{}
	return s
}

// afterConnect goes through the credentials that might work: the newest, the last accepted, and the former tokens.
func (s memberState) afterConnect(o observation) (memberState, step) {
	if o.err == nil {
		return s.connected(o.action), step{action: start}
	}
	if o.interrupted {
		return s, step{action: awaitEdit}
	}
	if o.action == connect {
		s.attempt.firstErr = o.err
	}
	if o.action == connectWithFormerToken {
		s.attempt.formerToken++
	}
	first, _ := errors.AsType[targets.ProbeError](s.attempt.firstErr)
	switch {
	case o.action == connect && s.untried && first.NeedsEdit:
		return s, step{action: connectAsBefore}
	case first.Unauthorized && s.attempt.formerToken < len(s.valid.FormerTokens):
		return s, step{action: connectWithFormerToken}
	}
	s = s.withFailedProbe(s.attempt.firstErr)
	elapsed := o.now.Sub(s.attempt.began)
	return s, step{action: sleep, duration: backoff(s.failedProbes, o.jitter) - elapsed}
}

func (s memberState) connected(by action) memberState {
	if by == connect {
		s = s.accept()
	}
	if by == connectWithFormerToken {
		s.accepted = s.formerConnection()
		s.untried = true
	}
	s.instance = instanceBuilt
	s.failedProbes = 0
	s.lockedOut = false
	return s.enter(phaseStarting)
}

// withFailedProbe stops a target whose server is away, since its informers would ask several times a second.
func (s memberState) withFailedProbe(cause error) memberState {
	s.failedProbes++
	// A rejected credential is the server's own word, and no slow reply.
	failure, _ := errors.AsType[targets.ProbeError](cause)
	if s.failedProbes < failuresUntilUnreachable && !failure.Unauthorized {
		return s
	}
	s = s.withoutInstance().enter(phaseUnreachable)
	s.lockedOut = s.lockedOut || failure.Unauthorized
	// An outage is reported once, however its symptoms change, unless a cause turns up that takes an edit.
	if s.problems[aboutConnectivity] == (problem{}) || failure.NeedsEdit {
		message := "The target is not served, because " + targets.ForSpec(cause, s.valid).Error()
		s.problems[aboutConnectivity] = problem{"TargetUnreachable", message}
	}
	return s
}

var errCredentialsRejected = errors.New(
	"the server does not work with its changed credential or CA: correct them. The log has the cause")

func (s memberState) afterUpdate(o observation) memberState {
	if o.err == nil {
		s.run.failedUpdates = 0
		return s.accept()
	}
	s.run.failedUpdates++
	s.run.nextUpdate = o.now.Add(backoff(s.run.failedUpdates, o.jitter))
	mayPass := errors.Is(o.err, files.ErrUndecided) && s.run.failedUpdates < quietUpdates
	if !o.interrupted && !mayPass {
		s.problems[aboutCredentials] = refused(errCredentialsRejected, true)
	}
	return s
}

func (s memberState) afterReadiness(o observation) (memberState, step) {
	s.run.unready = o.unready
	if len(o.unready) == 0 {
		s.run.unreadySince = time.Time{}
		s.failedProbes = 0
		s = s.enter(phaseServing)
		if s.untried || s.run.failedUpdates > 0 || o.now.Before(s.run.watchfulUntil) {
			return s, step{action: sleep, duration: unreadyCheckPeriod}
		}
		// All members wake together, which costs far less than one by one.
		wake := o.now.Truncate(servingCheckPeriod).Add(servingCheckPeriod)
		return s, step{action: awaitTrouble, duration: wake.Sub(o.now)}
	}
	if s.run.unreadySince.IsZero() {
		s.run.unreadySince = o.now
		s.run.nextProbe = o.now
		s = s.enter(phaseUnready)
	}
	if o.now.Before(s.run.nextProbe) {
		return s, step{action: sleep, duration: unreadyCheckPeriod}
	}
	return s, step{action: probe}
}

// afterProbe tells a server that is away from one that answers while a controller cannot work.
func (s memberState) afterProbe(o observation) (memberState, step) {
	switch {
	case o.err == nil:
		s.failedProbes = 0
		s.run.nextProbe = o.now.Add(unreadyProbePeriod)
		if o.now.Sub(s.run.unreadySince) >= unreadyGrace {
			s = s.enter(phaseUnready)
			// The cause stays in the log, since it may quote the target.
			s.problems[aboutReadiness] = problem{"TargetNotReady", fmt.Sprintf(
				"The target answers, but these cannot work: %s. "+
					"The log has the cause, which is often the RBAC of the kubeconfig's user.",
				strings.Join(s.run.unready, ", "))}
		}
	case !o.interrupted:
		s = s.withFailedProbe(o.err)
	}
	if s.instance == instanceObsolete {
		return s, step{action: stop}
	}
	return s, step{action: sleep, duration: unreadyCheckPeriod}
}

// backoff doubles with each failure. Jitter only shortens it, so that it keeps to maxBackoff.
func backoff(failures int, jitter float64) time.Duration {
	longest := min(time.Second/2<<min(failures, 8), maxBackoff)
	return longest - time.Duration(jitter*float64(longest/5))
}
