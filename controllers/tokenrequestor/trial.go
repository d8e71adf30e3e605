package tokenrequestor

import (
	"context"
	"errors"
	"time"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/newconn"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// noTokensPeriod is how long an address that has taken no ServiceAccount token is not offered another.
const noTokensPeriod = time.Hour

// Try uses a token where it can, and otherwise checks its signature. The API server takes no token for another
// audience. And a proxy on our way to it, such as Rancher's, may take no token at all, though pods bypass the proxy.
func (g grant) Try(ctx context.Context, token string) error {
	r := g.requestor
	now := r.renewer.Clock.Now()
	if len(g.wanted.audiences) > 0 || now.Unix() < r.noTokensUntil.Load() {
		if err := g.verify(ctx, token); !errors.Is(err, tokentrial.ErrNoKeys) {
			return err
		}
		return nil // Nothing more can be found out.
	}
	err := tokentrial.UseWithOwnCA(ctx, r.trials, g.account(), token)
	if err != nil && g.verify(ctx, token) == nil && g.takesNoToken(ctx) {
		r.noTokensUntil.Store(now.Add(noTokensPeriod).Unix())
		return nil
	}
	return err
}

func (g grant) verify(ctx context.Context, token string) error {
	keys, err := tokentrial.ReadKeys(newconn.With(ctx, newconn.Identity{}), g.requestor.trials)
	if err != nil {
		return err
	}
	return keys.Verify(token)
}

// takesNoToken reports whether even a brand-new token with a good signature fails on every connection.
func (g grant) takesNoToken(ctx context.Context) bool {
	granted, err := g.RequestToken(ctx)
	if err != nil || g.verify(ctx, granted.Status.Token) != nil {
		return false
	}
	for range renewal.Samples {
		if tokentrial.UseWithOwnCA(ctx, g.requestor.trials, g.account(), granted.Status.Token) == nil {
			return false
		}
	}
	// The tries may have failed because the server has just gone away.
	return g.verify(ctx, granted.Status.Token) == nil
}
