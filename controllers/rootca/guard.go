package rootca

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// inClusterName is a name by which pods know the API server. The server may
// answer to it with another certificate than it shows to the outside.
const inClusterName = "kubernetes.default.svc"

// verdict is the guard's answer on a new bundle.
type verdict struct {
	outcome outcome
	// inUse is the published bundle to keep meanwhile, with locksOut and perhaps with noAnswer.
	inUse *bundle.Bundle
	// issuer signed the server's certificate that the new bundle does not verify.
	issuer string
}

type outcome int

const (
	notAsked outcome = iota
	// noAnswer means that the guard could not find out.
	noAnswer
	// locksOut means that a published bundle verifies a certificate which the new one does not.
	locksOut
	// unverified means that neither verifies any, so pods must reach another endpoint than we do.
	unverified
	safe
)

func (v verdict) passed() bool { return v.outcome == safe || v.outcome == unverified }

// judge compares a new bundle with those now published, most trusted first.
func judge(wanted *bundle.Bundle, inUse []*bundle.Bundle, chains [][]*x509.Certificate, now time.Time) verdict {
	verified := len(chains) == 0
	for _, chain := range chains {
		if wanted.Verifies(chain, now) {
			verified = true
			continue
		}
		for _, published := range inUse {
			if published.Verifies(chain, now) {
				return verdict{outcome: locksOut, inUse: published, issuer: chain[0].Issuer.String()}
			}
		}
	}
	if !verified {
		return verdict{outcome: unverified, issuer: chains[0][0].Issuer.String()}
	}
	return verdict{outcome: safe}
}

// guard finds out whether a bundle would lock pods out of the API server.
type guard struct {
	skip     bool
	view     *view
	chainFor func(ctx context.Context, serverName string) ([]*x509.Certificate, error)
	now      func(context.Context) (time.Time, error)
}

// guardCheck is the guard's work on one bundle in one sync. It asks the server
// only once, however many namespaces are tried as the canary.
type guardCheck struct {
	guard            *guard
	wanted, approved *bundle.Bundle
	// copies holds the bundle of each namespace that has been read, or nil for one that is unusable.
	copies map[string]*bundle.Bundle
	chains [][]*x509.Certificate
	now    time.Time
}

func (g *guard) newCheck(wanted, approved *bundle.Bundle) *guardCheck {
	return &guardCheck{guard: g, wanted: wanted, approved: approved, copies: map[string]*bundle.Bundle{}}
}

// verdict takes the canary namespace and the content of its ConfigMap.
func (c *guardCheck) verdict(ctx context.Context, canary, content string) (verdict, error) {
	if c.guard.skip {
		return verdict{outcome: safe}, nil
	}
	inUse, err := c.bundlesInUse(ctx, canary, content)
	if err != nil {
		return verdict{outcome: noAnswer}, fmt.Errorf("reading the published bundle: %w", err)
	}
	if content == c.wanted.PEM && len(inUse) == 0 {
		return verdict{outcome: safe}, nil // Nothing changes.
	}
	if err := c.askServer(ctx); err != nil {
		v := verdict{outcome: noAnswer}
		if len(inUse) > 0 {
			v.inUse = inUse[0]
		}
		return v, err
	}
	return judge(c.wanted, inUse, c.chains, c.now), nil
}

// bundlesInUse returns what the wanted bundle would replace, the likeliest to be
// current first. A tenant's copy counts only if it is the canary's, and comes last.
func (c *guardCheck) bundlesInUse(ctx context.Context, canary, content string) ([]*bundle.Bundle, error) {
	inCanary, _ := bundle.Parse(content)
	protected, inUse := c.guard.view.protectedNamespaces(), []*bundle.Bundle{c.approved}
	if slices.Contains(protected, canary) {
		inUse = slices.Insert(inUse, 0, inCanary)
	}
	for _, namespace := range protected {
		if namespace == canary {
			c.copies[namespace] = inCanary
			continue
		}
		if _, read := c.copies[namespace]; !read {
			copied, err := c.guard.view.otherBundleIn(ctx, namespace, c.wanted)
			if err != nil {
				return nil, err
			}
			c.copies[namespace] = copied
		}
		inUse = append(inUse, c.copies[namespace])
	}
	if !slices.Contains(protected, canary) {
		inUse = append(inUse, inCanary)
	}
	return slices.DeleteFunc(inUse, func(b *bundle.Bundle) bool { return b == nil || sameBundle(b, c.wanted) }), nil
}

func (c *guardCheck) askServer(ctx context.Context) error {
	if !c.now.IsZero() {
		return nil
	}
	chains, chainsErr := c.guard.chains(ctx)
	now, nowErr := c.guard.now(ctx)
	if err := errors.Join(chainsErr, nowErr); err != nil {
		return err
	}
	c.chains, c.now = chains, now
	return nil
}

// chains returns the certificates that the server presents under each name.
func (g *guard) chains(ctx context.Context) ([][]*x509.Certificate, error) {
	outside, err := g.chainFor(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("fetching the API server's certificate: %w", err)
	}
	// A load balancer that routes by name refuses this one for good, so a
	// failure cannot stop the rollout. Ask twice, in case it was a passing one.
	inside, err := g.chainFor(ctx, inClusterName)
	if err != nil {
		if inside, err = g.chainFor(ctx, inClusterName); err != nil {
			klog.FromContext(ctx).V(2).Info("The API server does not answer to its in-cluster name from here", "err", err)
		}
	}
	return slices.DeleteFunc([][]*x509.Certificate{outside, inside}, func(chain []*x509.Certificate) bool { return len(chain) == 0 }), nil
}
