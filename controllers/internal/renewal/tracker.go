package renewal

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// State is how a Secret stands.
type State string

// The values of the label "state".
const (
	// Fresh means that the Secret has the token that it asks for, that no renewal is due, and that
	// the token was tried before it was stored and has not been rejected since.
	Fresh State = "fresh"
	// Failing means that a token is due and has not been stored, or that the token in place does not work.
	Failing State = "failing"
	// Invalid means that no token can be issued until a person changes something.
	Invalid State = "invalid"
	// Unknown means that no renewal is due by the Secret's annotations, and that no sync has confirmed them.
	// That lasts while the target is away, paused or not in the fleet, and on a standby.
	Unknown State = "unknown"
	// Waiting means that a request from a template has never been filled, and that its target
	// has not answered or not consented yet. That is no fault, since the cluster may still be being built.
	Waiting State = "waiting"
)

// Status is how one Secret stood at its last sync.
type Status struct {
	// State is empty until a sync has come to a result.
	State     State
	ExpiresAt time.Time
	// dueAt is when a fresh token is to be renewed, by our own clock.
	dueAt time.Time
	// issues limits how often the Secret gets a token.
	issues loop.RepairHistory
	// mutated is set if admission changed the last write, which has then been reported.
	mutated bool

	// origin and checksum are those of the token in place.
	origin   jwt.Origin
	checksum string
	// grant is nil unless the request is valid. An audit may ask it for a token.
	grant Grant
	// doubted is set until the token in place has been used and accepted, or replaced.
	doubted bool
	// failedTrials counts the new tokens in a row that did not work.
	failedTrials int
}

func (s Status) isUnhealthy() bool { return s.State == Failing || s.State == Invalid }

// Tracker is what a controller knows of its Secrets in one term of leadership.
// Its methods that only read accept a nil Tracker, which is what a standby has.
type Tracker struct {
	problems  *events.Reporter
	statuses  loop.SyncMap[cache.ObjectName, Status]
	byAccount loop.Index[cache.ObjectName, cache.ObjectName]

	// The rest is what audits have found out. See evidence.go.
	auditor *Auditor
	// auditedAt belongs to the Auditor's one worker.
	auditedAt time.Time
	audited   atomic.Pointer[map[jwt.Origin]witness]
	verdicts  loop.SyncMap[jwt.Origin, verdict]
	doubts    loop.SyncMap[cache.ObjectName, bool]
	signer    atomic.Pointer[string]
}

// SecretsOf returns the Secrets that asked for an account's token at their last sync.
func (t *Tracker) SecretsOf(account cache.ObjectName) []cache.ObjectName {
	if t == nil {
		return nil
	}
	return t.byAccount.Under(account)
}

// StatusAt returns how a Secret stands at a time, even if its sync is still waiting or hangs.
// Before the first sync there are only the times in the Secret's annotations, which a revoked token has too.
func (t *Tracker) StatusAt(name cache.ObjectName, cached Secret, now time.Time) (s Status) {
	if t != nil {
		s = t.statuses.Get(name)
	}
	if s.State == "" {
		s = Status{State: Unknown, dueAt: cached.RenewAt, ExpiresAt: cached.ExpiresAt}
	}
	if !s.isUnhealthy() && s.State != Waiting && now.After(s.dueAt) {
		s.State = Failing
	}
	return s
}

// HasResult reports whether some sync of a Secret has come to a result in this term.
func (t *Tracker) HasResult(name cache.ObjectName) bool {
	return t != nil && t.statuses.Get(name).State != ""
}

// Deadline returns when a Secret's token expires, so that a queue can renew first what expires first.
func (t *Tracker) Deadline(name cache.ObjectName, cached Secret) time.Time {
	return t.StatusAt(name, cached, time.Time{}).ExpiresAt
}

// Forget drops a Secret that is gone, or no longer asks this controller for a token.
func (t *Tracker) Forget(name cache.ObjectName) {
	t.statuses.Delete(name)
	t.byAccount.Delete(name)
	t.doubts.Delete(name)
	t.problems.Resolve(name.String())
}

// Attempt is one sync of a Secret that asks for a token. It collects what the sync finds out.
type Attempt struct {
	Name    cache.ObjectName
	account cache.ObjectName
	secret  Secret
	status  Status
	tracker *Tracker
}

// Begin starts a sync of a Secret, which must end with Finish.
// Call it before reading the account, so that no later change to the account goes unnoticed.
func (t *Tracker) Begin(name cache.ObjectName, secret Secret, account cache.ObjectName) *Attempt {
	a := &Attempt{Name: name, account: account, secret: secret, status: t.statuses.Get(name), tracker: t}
	a.status.ExpiresAt = secret.ExpiresAt
	a.status.origin = secret.origin
	a.status.doubted = t.doubts.Take(name) || a.status.doubted || t.distrusts(secret.origin)
	t.statuses.Set(name, a.status)
	t.byAccount.Set(account, name)
	return a
}

// Finish keeps what the sync has found out.
func (a *Attempt) Finish() {
	a.tracker.statuses.Set(a.Name, a.status)
	if a.status.grant != nil {
		a.tracker.noteOrigin(a.status.origin)
	}
}

// TokenStays begins the message for most problems.
const TokenStays = "No new token is issued, and any in place stays: "

// Refuse marks the Secret as Invalid, and reports why. That lasts until a sync gets as far as RenewIfDue.
func (a *Attempt) Refuse(ctx context.Context, reason, message string) {
	a.status.grant = nil
	a.report(ctx, Invalid, events.Problem{Reason: reason, Message: message})
}

// Wait marks the Secret as Waiting, and says for what. That lasts until a sync gets as far as RenewIfDue.
func (a *Attempt) Wait(ctx context.Context, reason, message string) {
	a.status.grant = nil
	a.report(ctx, Waiting, events.Problem{Reason: reason, Message: message, Harmless: true})
}

func (a *Attempt) report(ctx context.Context, state State, problem events.Problem) {
	a.status.State = state
	problem.About = events.AboutSecret(a.Name, a.secret.UID)
	a.tracker.problems.Report(ctx, a.Name.String(), problem)
}

func (a *Attempt) resolve() { a.tracker.problems.Resolve(a.Name.String()) }

// NewLoop returns a loop over Secrets in which the namespaces share the workers fairly.
// cached looks a Secret up with no request. The caller's config sets the Deadline.
func NewLoop[T any](
	c *loop.Controller[T], cached func(cache.ObjectName) Secret, config loop.Config[T, cache.ObjectName],
) (*loop.Loop[T, cache.ObjectName], error) {
	config.Tenant = func(name cache.ObjectName) string { return name.Namespace }
	config.About = func(name cache.ObjectName) corev1.ObjectReference {
		return events.AboutSecret(name, cached(name).UID)
	}
	// A renewal may read the account, and then reads the Secret, requests a token and stores it.
	config.RequestsPerSync = 4
	config.LogKey = "secret"
	return loop.New(c, config)
}
