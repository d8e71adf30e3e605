package renewal

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// Samples is how many new connections stand for all API servers behind a load balancer.
// With three servers, all of them miss a given server once in 650 times.
const Samples = 16

// errDisputed is the outcome for a token that only some API servers accept.
var errDisputed = errors.New("some API servers accept the token, and others reject it: " +
	"give all of them the same --service-account-key-file and --service-account-issuer")

// trialError is why a new token was not stored.
type trialError struct{ error }

func (e trialError) Unwrap() error { return e.error }

// tryNew checks a Secret that holds a new token, before it is written.
// A token from another origin than the token in place must work on every API server, or it might be the worse.
func tryNew(ctx context.Context, a *Attempt, g Grant, filled *corev1.Secret) error {
	token, err := g.TokenIn(filled)
	if err != nil {
		return trialError{fmt.Errorf("the result cannot be read back: %w", err)}
	}
	origin := jwt.OriginIn([]byte(token))
	changesOrigin := a.secret.origin != jwt.Origin{} && a.secret.origin != origin
	if changesOrigin && a.tracker.verdicts.Get(origin) != acceptedByAll {
		err = tryEverywhere(ctx, g, token)
	} else {
		err = g.Try(ctx, token)
	}
	if err != nil {
		return trialError{err}
	}
	if changesOrigin {
		a.tracker.verdicts.Set(origin, acceptedByAll)
	}
	return nil
}

// tryEverywhere tries a token on many connections. It returns nil if all accept
// the token, tokentrial.ErrRejected if all reject it, and errDisputed if they differ.
func tryEverywhere(ctx context.Context, g Grant, token string) (outcome error) {
	for sample := range Samples {
		err := g.Try(ctx, token)
		switch {
		case err != nil && !errors.Is(err, tokentrial.ErrRejected):
			return err
		case sample > 0 && (err == nil) != (outcome == nil):
			return errDisputed
		}
		outcome = err
	}
	return outcome
}

// tryStored uses the token in place, because an audit has cast doubt on it. Its outcomes are tryEverywhere's.
// One connection that accepts the token is enough, unless the API servers have disagreed before.
func (r Renewer) tryStored(ctx context.Context, a *Attempt, g Grant) error {
	secret, err := r.readUnchanged(ctx, a)
	if err != nil {
		return err
	}
	token, err := g.TokenIn(secret)
	if err != nil {
		return fmt.Errorf("%w: it cannot be read: %w", tokentrial.ErrRejected, err)
	}
	origin := a.secret.origin
	known := a.tracker.verdicts.Get(origin)
	outcome := g.Try(ctx, token)
	rejected := errors.Is(outcome, tokentrial.ErrRejected)
	if known == disputed || (rejected && known != rejectedByAll) {
		first := outcome
		outcome = tryEverywhere(ctx, g, token)
		if outcome == nil && first != nil {
			outcome = errDisputed
		}
	}

	switch {
	case errors.Is(outcome, errDisputed):
		a.tracker.distrust(origin, disputed)
	case errors.Is(outcome, tokentrial.ErrRejected):
		a.tracker.distrust(origin, rejectedByAll)
	case outcome == nil && known != acceptedByAll:
		a.tracker.verdicts.Delete(origin)
	}
	return outcome
}
