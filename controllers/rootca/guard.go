package rootca

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// verdict is the guard's answer on a new bundle.
type verdict struct {
	outcome outcome
	// inUse is the published bundle to keep while the new bundle does not pass. It is nil if none is published.
	inUse *bundle.Bundle
	// finding explains the outcomes locksOut and unverified. It completes a sentence about the new bundle.
	finding string
	// subject is what the finding is about. A hold is reported again when that changes.
	subject string
	// sampled is set if the servers' addresses are unknown, so that a server may have been missed.
	sampled bool
}

type outcome int

const (
	// notAsked means that there is no verdict yet.
	notAsked outcome = iota
	// noAnswer means that the guard could not find out.
	noAnswer
	// locksOut means that some pod might no longer reach some API server.
	locksOut
	// unverified means that the bundle locks no one out, but could not be shown to work.
	unverified
	// safe means that the bundle may be published.
	safe
)

func (v verdict) passed() bool { return v.outcome == safe || v.outcome == unverified }

// judge decides whether the wanted bundle would lock pods out of a surveyed server. inUse holds the bundles that are
// published now, the most trusted first.
func judge(wanted *bundle.Bundle, inUse []*bundle.Bundle, servers apiservers.Survey, now time.Time) verdict {
	v := verdict{outcome: locksOut, sampled: servers.Sampled}
	if len(inUse) > 0 {
		v.inUse = inUse[0]
	}
	verified := len(servers.Chains) == 0
	for _, chain := range servers.Chains {
		trust := wanted.Trust(chain.Certificates, now)
		verified = verified || trust != bundle.Untrusted
		v.subject = chain.Route
		// better is the index of a published bundle that serves this chain better than the wanted bundle does.
		better := slices.IndexFunc(inUse, func(b *bundle.Bundle) bool {
			return b.Trust(chain.Certificates, now) > trust
		})
		switch {
		case better >= 0 && trust == bundle.GoOnly:
			v.inUse = inUse[better]
			v.finding = fmt.Sprintf("unlike the one now published, it lacks the root CA of %v, "+
				"so OpenSSL clients would be locked out. Keep the root in the bundle", chain)
			return v
		case better >= 0:
			v.inUse = inUse[better]
			v.finding = fmt.Sprintf("unlike the one now published, it does not verify %v, "+
				"so pods would be locked out. Keep that CA in the bundle until the server has a new certificate", chain)
			return v
		case chain.Listed && trust == bundle.Untrusted:
			v.finding = fmt.Sprintf("it does not verify %v, which pods reach. Add that CA to the bundle", chain)
			return v
		}
	}

	// A bundle that only adds certificates cannot lock anyone out of a server that is away.
	onlyAdds := !slices.ContainsFunc(inUse, func(b *bundle.Bundle) bool { return !wanted.Contains(b) })
	switch {
	case len(servers.Failures) > 0 && !onlyAdds:
		v.subject = "unreachable"
		v.finding = fmt.Sprintf("it drops a CA, and not every API server could be asked (%v). "+
			"Bring that server back, or correct --api-server-addresses", servers.Failures[0])
		return v
	case len(servers.Failures) > 0:
		finding := fmt.Sprintf("not every API server could be asked (%v). It drops no CA, so it locks no one out",
			servers.Failures[0])
		return verdict{outcome: unverified, sampled: v.sampled, finding: finding}
	case !verified:
		finding := fmt.Sprintf("neither it nor the one now published verifies %v. "+
			"That is fine if pods reach another endpoint; if not, correct the bundle", servers.Chains[0])
		return verdict{outcome: unverified, sampled: v.sampled, finding: finding}
	}
	return verdict{outcome: safe, sampled: v.sampled}
}

// probeFunc collects the certificate chains that the API servers present.
type probeFunc func(ctx context.Context, samples int) apiservers.Survey

// guard finds out whether a bundle would lock pods out of an API server.
type guard struct {
	skip  bool
	view  *view
	probe probeFunc
	now   func(context.Context) (time.Time, error)
}

// guardCheck is the guard's work on one bundle in one sync. It asks the servers
// only once, however many namespaces are tried as the canary.
type guardCheck struct {
	guard            *guard
	wanted, approved *bundle.Bundle
	// copies holds the bundle of each namespace that has been read, or nil if that bundle is unusable.
	copies map[string]*bundle.Bundle
	// servers and now are zero until askServers has succeeded.
	servers apiservers.Survey
	now     time.Time
}

func (g *guard) newCheck(wanted, approved *bundle.Bundle) *guardCheck {
	return &guardCheck{guard: g, wanted: wanted, approved: approved, copies: map[string]*bundle.Bundle{}}
}

// verdict judges the wanted bundle. canary names the canary namespace, and content is the bundle that it has now.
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
	if err := c.askServers(ctx); err != nil {
		v := verdict{outcome: noAnswer}
		if len(inUse) > 0 {
			v.inUse = inUse[0]
		}
		return v, err
	}
	return judge(c.wanted, inUse, c.servers, c.now), nil
}

// bundlesInUse returns what the wanted bundle would replace, the likeliest to be
// current first. A tenant's copy counts only if it is the canary's, and comes last.
func (c *guardCheck) bundlesInUse(ctx context.Context, canary, content string) ([]*bundle.Bundle, error) {
	inCanary := bundle.Read(content)
	protected := c.guard.view.protectedNamespaces()
	inUse := []*bundle.Bundle{c.approved}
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

// askServers surveys the API servers, unless this check has already done so. It fails if no server answers.
func (c *guardCheck) askServers(ctx context.Context) (err error) {
	if !c.now.IsZero() {
		return nil
	}
	c.servers = c.guard.probe(ctx, apiservers.Thorough)
	if len(c.servers.Chains) == 0 && len(c.servers.Failures) > 0 {
		return errors.Join(c.servers.Failures...)
	}
	c.now, err = c.guard.now(ctx)
	return err
}
