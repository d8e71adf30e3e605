package renewal

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/newconn"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

const (
	// auditPeriod is the longest time between two audits. Two of them fit in the ten minutes that are promised.
	auditPeriod = 4 * time.Minute
	// disagreementPeriod is the time between two looks at API servers that disagree.
	disagreementPeriod = 30 * time.Second
	// minAuditGap keeps a burst of reconnections to one audit.
	minAuditGap = 5 * time.Second
)

// Auditor finds the stored tokens that an API server no longer accepts, or soon will not.
//
// Its cost does not grow with the Secrets. Tokens of one origin stand or fall together, so it has one token of each
// origin used. It also asks which key signs now, so that tokens move to a new key while the old key is still accepted.
type Auditor struct {
	name    string
	cluster *cluster.Cluster
	clock   clock.PassiveClock
	// queueSecret and queueAudit are set by AddAudits.
	queueSecret func(cache.ObjectName)
	queueAudit  func()
}

// NewAuditor returns the Auditor for the tokens that a controller gets from env's cluster.
func NewAuditor(env controllers.Env, controllerName string) *Auditor {
	return &Auditor{name: controllerName, cluster: env.Cluster, clock: env.Clock}
}

// NewTracker returns the Tracker for one term, which reports the Secrets' problems to that term's Reporter.
func (a *Auditor) NewTracker(problems *events.Reporter) *Tracker {
	return &Tracker{auditor: a, problems: problems}
}

// AddAudits gives a controller the loop in which its Auditor runs. renewals is the loop that syncs its Secrets.
func AddAudits[T any](
	a *Auditor, c *loop.Controller[T], renewals *loop.Loop[T, cache.ObjectName], trackerOf func(*T) *Tracker,
) error {
	audits, err := loop.New(c, loop.Config[T, string]{
		Name:    a.name + "/audit",
		Workers: 1,
		Keys:    func() []string { return []string{"the stored tokens"} },
		Sync: func(ctx context.Context, term *T, _ string) (loop.Result, error) {
			return a.audit(ctx, trackerOf(term))
		},
	})
	if err != nil {
		return err
	}
	a.queueSecret = renewals.Add
	a.queueAudit = audits.AddAll
	a.cluster.OnReconnect(audits.AddAll)
	return nil
}

func (a *Auditor) audit(ctx context.Context, t *Tracker) (loop.Result, error) {
	if wait := t.auditedAt.Add(minAuditGap).Sub(a.clock.Now()); wait > 0 {
		return loop.Result{RequeueAfter: wait}, nil
	}
	witnesses, grant := t.witnesses(), t.anyGrant()
	if len(witnesses) == 0 || grant == nil {
		return loop.Result{}, nil // The first Secret that holds a token queues an audit.
	}
	t.auditedAt = a.clock.Now()
	for _, w := range witnesses {
		t.doubt(w.name)
	}

	signer, err := a.findSigner(ctx, grant, witnesses)
	switch {
	case errors.Is(err, errSignersDiffer):
		klog.FromContext(ctx).V(2).Info("The API servers sign with different keys, so no token is moved yet")
		t.setSigner("")
		return loop.Result{RequeueAfter: disagreementPeriod}, nil
	case err != nil:
		return loop.Result{}, err
	}
	if moved := t.setSigner(signer); moved > 0 {
		klog.FromContext(ctx).Info("The API servers sign with a new key, so tokens are reissued",
			"keyID", signer, "tokens", moved)
	}
	// A fleet's targets start together, so jitter keeps them from all being audited together.
	return loop.Result{RequeueAfter: auditPeriod - rand.N(auditPeriod/5)}, nil
}

var errSignersDiffer = errors.New("the API servers sign with different keys")

// findSigner returns the key with which all API servers sign, or "" if no token has to move to it.
//
// Only a new token tells which key signs. None is requested while the server has just the key that is in use.
func (a *Auditor) findSigner(ctx context.Context, grant Grant, witnesses map[jwt.Origin]witness) (string, error) {
	allSignedBy := func(keyID string) bool {
		for origin := range witnesses {
			if origin.KeyID != keyID {
				return false
			}
		}
		return true
	}
	keys, err := tokentrial.ReadKeys(ctx, a.cluster.Config(a.name))
	if err != nil && !errors.Is(err, tokentrial.ErrNoKeys) {
		return "", err
	}
	if allSignedBy(keys.Only()) || a.cluster.DryRun() {
		return "", nil
	}

	// The first token comes over the shared connection, as a renewal's would.
	signer, err := signerOf(ctx, grant)
	if err != nil || allSignedBy(signer) {
		return "", err
	}
	for range Samples {
		other, err := signerOf(newconn.With(ctx, newconn.Identity{}), grant)
		if err != nil {
			return "", err
		}
		if other != signer {
			return "", errSignersDiffer
		}
	}
	return signer, nil
}

// signerOf requests a token that is stored nowhere, and returns the ID of its key.
func signerOf(ctx context.Context, g Grant) (string, error) {
	granted, err := g.RequestToken(ctx)
	if err != nil {
		return "", err
	}
	return jwt.OriginIn([]byte(granted.Status.Token)).KeyID, nil
}
