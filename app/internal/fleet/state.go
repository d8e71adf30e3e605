package fleet

import (
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// phase is how a target stands, and a value of the label "state". docs/internals/architecture.md has the diagram.
type phase string

const (
	// phaseStarting lasts from the first probe until every controller has its caches.
	phaseStarting phase = "starting"
	// phaseServing means that every controller is at work.
	phaseServing phase = "serving"
	// phaseUnready means that the target runs, and some controller cannot work.
	phaseUnready phase = "unready"
	// phaseUnreachable means that probes fail, so the target is stopped.
	phaseUnreachable phase = "unreachable"
	// phaseRefused means that the Secret has had no valid version in this term.
	phaseRefused phase = "refused"
	// phasePaused means that the Secret's annotation keeps the target stopped.
	phasePaused phase = "paused"
)

var phases = []phase{phaseStarting, phaseServing, phaseUnready, phaseUnreachable, phaseRefused, phasePaused}

// instanceState is the state of the member's instance: the Target that it has built from the Secret.
type instanceState int

const (
	noInstance instanceState = iota
	// instanceBuilt has answered a probe, and waits for its turn to start.
	instanceBuilt
	instanceRunning
	// instanceObsolete must be stopped before anything else happens.
	instanceObsolete
)

// memberState is all that a member knows. Only next changes it.
type memberState struct {
	phase    phase
	instance instanceState
	paused   bool
	// wasServed is set once the phase has been phaseServing.
	wasServed bool

	// valid is the last valid version of the Secret. Its Connection is nil before the first.
	valid targets.Spec
	// accepted is the last connection that the server of valid has accepted, or nil.
	accepted *rest.Config
	// untried is set while valid has other credentials than accepted. The rest of that version waits too,
	// since a Secret whose credentials do not work may hold a bundle that is meant for another cluster.
	untried bool
	// inEffect is what has been taken over from valid.
	inEffect effects

	// failedProbes counts the probes that have failed in a row.
	failedProbes int
	// lockedOut is set from a probe that gets 401 until the next connection. An outage in between does not end it.
	lockedOut bool
	// attempt is the attempt to connect that is under way.
	attempt attempt
	// run is about the running instance.
	run runState

	problems problems
}

// effects are the parts of a Secret that count only once its credentials are in use.
// Before any connection has been accepted they apply at once, since no instance runs until a probe succeeds.
type effects struct {
	// credentialIssued and credentialExpiry are zero if the credential does not tell.
	credentialIssued, credentialExpiry time.Time
	// rootCA is the last valid bundle for this server, or nil. rootCARefusal says why a newer one is not used.
	rootCA        *bundle.Bundle
	rootCARefusal error
}

type attempt struct {
	began time.Time
	// firstErr is why the Secret's newest credentials failed, while older credentials are tried.
	firstErr error
	// formerToken is the index of the Secret's former token that is tried next.
	formerToken int
}

// isOnlyInMemory reports whether an earlier version of the Secret is in use, which the next leader will not have.
func (s memberState) isOnlyInMemory() bool {
	if s.accepted == nil {
		return false
	}
	keepsRootCA := s.problems[aboutRootCA] != problem{} && s.inEffect.rootCA != nil
	// A former token is in the Secret itself.
	keepsCredentials := s.problems[aboutCredentials] != problem{} &&
		!slices.Contains(s.valid.FormerTokens, s.accepted.BearerToken)
	return s.problems[aboutSecret] != problem{} || keepsRootCA || keepsCredentials
}

// formerConnection returns the connection for connectWithFormerToken.
func (s memberState) formerConnection() *rest.Config {
	connection := rest.CopyConfig(s.valid.Connection)
	connection.BearerToken = s.valid.FormerTokens[s.attempt.formerToken]
	return connection
}

type runState struct {
	// unreadySince is zero while every controller is ready. unready names those that are not.
	unreadySince time.Time
	unready      []string
	// watchfulUntil is set by a sign of trouble.
	watchfulUntil time.Time
	// nextProbe paces the probes of an unready target, and nextUpdate the tries of rejected credentials.
	nextProbe, nextUpdate time.Time
	// failedUpdates counts the updates of the credentials that have failed in a row. A failed update may have
	// switched the CA or the identity alone, so another is needed even if the Secret is changed back.
	failedUpdates int
}

// action is something that a member does. Each ends in an observation.
type action int

const (
	// awaitEdit waits for a new version of the Secret. A new version also interrupts any other action.
	awaitEdit action = iota
	// connect builds an instance with the Secret's newest valid credentials, and probes its server.
	connect
	// connectAsBefore is connect with the credentials that the server last accepted.
	connectAsBefore
	// connectWithFormerToken is connect with a token from before a reissue, which works only
	// after a restore of the target's etcd. The issuer then gets a new token, and revokes that one again.
	connectWithFormerToken
	// start waits for a turn among the starting targets, and runs the instance.
	start
	// awaitLists keeps that turn for a while, until the instance has its first lists.
	awaitLists
	// stop stops the instance. It is the one action that a new version does not interrupt.
	stop
	// updateCredentials offers the Secret's newest valid credentials to the running instance.
	updateCredentials
	// checkReadiness asks the controllers whether they can work. It sends no request.
	checkReadiness
	// probe asks the server over a new connection.
	probe
	// awaitTrouble is a sleep that ends early if the running instance meets a failure.
	awaitTrouble
	sleep
)

// step is what a member must do next.
type step struct {
	action action
	// duration goes with sleep and awaitTrouble.
	duration time.Duration
}

// observation is the outcome of an action.
type observation struct {
	action action
	now    time.Time
	// err is why the action failed.
	err error
	// unready is the outcome of checkReadiness: the controllers that cannot work.
	unready []string
	// troubled is the outcome of awaitTrouble.
	troubled bool
	// interrupted is set if a new version of the Secret came during the action. A failure then proves nothing.
	interrupted bool
	// spec is the outcome of awaitEdit.
	spec targets.Spec
	// jitter is a random number from 0 to 1.
	jitter float64
}
