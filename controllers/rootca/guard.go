package rootca

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// inClusterName is a name by which pods know the API server. The server may
// answer to it with another certificate than it shows to the outside.
const inClusterName = "kubernetes.default.svc"

// guard keeps back a bundle that would lock pods out of the API server.
type guard struct {
	skip     bool
	chainFor func(ctx context.Context, serverName string) ([]*x509.Certificate, error)
}

// chains returns the certificates that the server presents under each name.
func (g guard) chains(ctx context.Context) ([][]*x509.Certificate, error) {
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

// verdict is the guard's finding on a new bundle.
type verdict struct {
	// keep, when set, is a published bundle that verifies lockedOut, which the new one does not.
	keep      *bundle.Bundle
	lockedOut *x509.Certificate
	// verified is set when the new bundle verifies at least one chain.
	verified bool
}

// judge compares a new bundle with those now published, most trusted first.
func judge(wanted *bundle.Bundle, inUse []*bundle.Bundle, chains [][]*x509.Certificate, now time.Time) (v verdict) {
	for _, chain := range chains {
		if wanted.Verifies(chain, now) {
			v.verified = true
			continue
		}
		for _, published := range inUse {
			if published.Verifies(chain, now) {
				return verdict{keep: published, lockedOut: chain[0]}
			}
		}
	}
	return v
}
