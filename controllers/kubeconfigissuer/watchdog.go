package kubeconfigissuer

import (
	"context"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// overdueAfter is how late a renewal may be. It leaves a minute of the shortest token's life for the Event.
	overdueAfter = 30 * time.Second
	// unfilledAfter is how long a new request may stay empty. It allows for many requests that come at once.
	unfilledAfter = time.Minute
)

// watchdog reports the requests that are invalid or overdue.
// It reads only the cache at home, so it works while a target is away.
type watchdog struct {
	requests   *requestCache
	clock      clock.PassiveClock
	controller *loop.Controller[watchdogState]
	checks     *loop.Loop[watchdogState, cache.ObjectName]
}

// watchdogState belongs to the watchdog's one worker.
type watchdogState struct {
	problems *events.Reporter
	// dueSince has the time at which each request was first seen to be due.
	dueSince map[cache.ObjectName]time.Time
	// reported and unreported have the invalid requests by namespace: those with an Event, and those beyond the limit.
	reported, unreported loop.Index[string, cache.ObjectName]
}

func newWatchdog(home controllers.Env, requests *requestCache) (w *watchdog, err error) {
	w = &watchdog{requests: requests, clock: home.Clock}
	w.controller = loop.NewController(home, func(problems *events.Reporter) *watchdogState {
		return &watchdogState{problems: problems, dueSince: map[cache.ObjectName]time.Time{}}
	})
	w.checks, err = loop.New(w.controller, loop.Config[watchdogState, cache.ObjectName]{
		Name:      RequestsName,
		Workers:   1,
		Informers: append(requests.secrets.Informers(), loop.Optional(requests.system)),
		Keys:      requests.secrets.Names,
		LogKey:    "secret",
		Sync:      w.check,
	})
	return w, err
}

func (w *watchdog) check(ctx context.Context, state *watchdogState, name cache.ObjectName) (loop.Result, error) {
	asked, now := w.requests.get(name), w.clock.Now()
	report := func(reason, message string) {
		problem := events.Problem{About: events.AboutSecret(name, asked.UID), Reason: reason, Message: message}
		state.problems.Report(ctx, name.String(), problem)
	}
	owned := w.requests.config.owns(name, asked)
	untilDue := asked.RenewAt.Sub(now)
	if owned && asked.hasFlaws() {
		delete(state.dueSince, name)
		if state.mayReport(ctx, name) {
			report("TokenRequestInvalid", renewal.TokenStays+asked.flaws.Value())
		}
		return loop.Result{}, nil
	}
	if next, found := state.forgetInvalid(name); found {
		w.checks.Add(next)
	}

	switch {
	case owned && w.requests.config.waits(asked):
		delete(state.dueSince, name)
		state.problems.Resolve(name.String())
		return loop.Result{RequeueAfter: unfilledAfter}, nil
	case !owned || untilDue > 0:
		delete(state.dueSince, name)
		state.problems.Resolve(name.String())
		return loop.Result{RequeueAfter: untilDue}, nil
	case state.dueSince[name].IsZero():
		state.dueSince[name] = now
		state.problems.Resolve(name.String())
	}

	grace, message := unfilledAfter, "No credential has been issued."
	if !asked.ExpiresAt.IsZero() {
		grace = overdueAfter
		expiry := asked.ExpiresAt.UTC().Format(time.RFC3339)
		message = "The credential has not been renewed, and expires at " + expiry + "."
	}
	if wait := state.dueSince[name].Add(grace).Sub(now); wait > 0 {
		return loop.Result{RequeueAfter: wait}, nil
	}
	report("KubeconfigOverdue",
		message+" Unless another Event says why, its target is away, paused, not known "+
			"or confined to another namespace, or no replica leads.")
	return loop.Result{}, nil
}
