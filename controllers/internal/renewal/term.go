package renewal

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// State is how a Secret stands.
type State string

// The values of the label "state".
const (
	Fresh   State = "fresh"
	Failing State = "failing"
	Invalid State = "invalid"
)

// Status is how one Secret stood at its last sync.
type Status struct {
	// State is empty until a sync has ended with one.
	State     State
	ExpiresAt time.Time
	account   cache.ObjectName
	// dueAt is when a fresh token is to be renewed, by our own clock.
	dueAt time.Time
	// issues limits how often the Secret gets a token.
	issues loop.RepairHistory
	// mutated is set if admission changed the last write, which has then been reported.
	mutated bool
}

// Term is what a controller knows of its Secrets in one term of leadership.
type Term struct {
	problems *events.Reporter
	statuses loop.SyncMap[cache.ObjectName, Status]
}

// NewTerm is for loop.NewController.
func NewTerm(problems *events.Reporter) *Term { return &Term{problems: problems} }

// SecretsOf returns the Secrets that were last seen to ask for an account's token. t is nil on a standby.
func (t *Term) SecretsOf(account cache.ObjectName) (names []cache.ObjectName) {
	if t == nil {
		return nil
	}
	for name, s := range t.statuses.All() {
		if s.account == account {
			names = append(names, name)
		}
	}
	return names
}

// Knows reports whether a Secret has been synced as one that asks. t is nil on a standby.
func (t *Term) Knows(name cache.ObjectName) bool {
	return t != nil && t.statuses.Get(name).account != cache.ObjectName{}
}

// Standing is how a Secret stands now, even if its sync is still waiting or hangs, or t is nil.
func (t *Term) Standing(name cache.ObjectName, cached Secret, now time.Time) (s Status) {
	if t != nil {
		s = t.statuses.Get(name)
	}
	if s.State == "" {
		s.State, s.dueAt, s.ExpiresAt = Fresh, cached.RenewAt, cached.ExpiresAt
	}
	if s.State == Fresh && now.After(s.dueAt) {
		s.State = Failing
	}
	return s
}

// Sync is one sync of a Secret that asks for a token.
type Sync struct {
	Name     cache.ObjectName
	secret   Secret
	status   Status
	problems *events.Reporter
}

// Sync calls keepFresh and keeps its findings. It forgets a Secret that asks for nothing.
func (t *Term) Sync(name cache.ObjectName, s Secret, account cache.ObjectName, keepFresh func(*Sync) (loop.Result, error)) (loop.Result, error) {
	if s.UID == "" {
		t.statuses.Delete(name)
		t.problems.Resolve(name.String())
		return loop.Result{}, nil
	}
	c := &Sync{Name: name, secret: s, status: t.statuses.Get(name), problems: t.problems}
	// The account is noted before it is read, so that no change to it goes unnoticed.
	c.status.account, c.status.ExpiresAt = account, s.ExpiresAt
	t.statuses.Set(name, c.status)
	defer func() { t.statuses.Set(name, c.status) }()
	return keepFresh(c)
}

// TokenStays begins the message for most problems.
const TokenStays = "No new token is issued, and any in place stays: "

// Refuse reports what is wrong with the request, until a sync gets as far as KeepFresh.
func (c *Sync) Refuse(ctx context.Context, reason, message string) {
	c.report(ctx, Invalid, reason, message, nil)
}

func (c *Sync) report(ctx context.Context, now State, reason, message string, cause error) {
	c.status.State = now
	c.problems.Report(ctx, c.Name.String(), events.Problem{About: events.AboutSecret(c.Name, c.secret.UID), Reason: reason, Message: message, Cause: cause})
}

// NewLoop adds to config what shares the workers among namespaces, and renews first what expires first.
func NewLoop(c *loop.Controller[Term], cached func(cache.ObjectName) Secret, config loop.Config[Term, cache.ObjectName]) (*loop.Loop[Term, cache.ObjectName], error) {
	config.Tenant = func(name cache.ObjectName) string { return name.Namespace }
	config.Deadline = func(t *Term, name cache.ObjectName) time.Time {
		return t.Standing(name, cached(name), time.Time{}).ExpiresAt
	}
	config.About = func(name cache.ObjectName) corev1.ObjectReference { return events.AboutSecret(name, cached(name).UID) }
	// A renewal may read the account, and then reads the Secret, requests a token and stores it.
	config.RequestsPerSync, config.LogKey = 4, "secret"
	return loop.New(c, config)
}
