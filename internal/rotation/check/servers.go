package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// checkAPIServers names each API server whose certificate a client with only the new CA would not accept.
func (i *inspection) checkAPIServers(ctx context.Context) (items []Item, err error) {
	_ = i.inventory.Read(ctx, inventory.APIServers) // Each server has its own failure.
	servers := i.inventory.Servers
	for _, failure := range servers.Failures {
		items = append(items, unreadable("an API server", failure))
	}
	if i.clients.Servers.UsesEndpoints() && !servers.Sampled {
		items = append(items, i.absentServers(ctx, servers.Addresses)...)
	}
	if i.clockErr != nil {
		return items, i.clockErr
	}
	unverified := servers.Unverified(i.NewCA, i.now)
	for _, chain := range servers.Chains {
		isUnverified := slices.ContainsFunc(unverified, func(other apiservers.Chain) bool {
			return other.Certificates[0] == chain.Certificates[0]
		})
		if item := i.checkChain(chain, isUnverified); item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, nil
}

// checkChain judges what one route presents. The item has no Problem if nothing is wrong.
func (i *inspection) checkChain(chain apiservers.Chain, isUnverified bool) Item {
	leaf := chain.Certificates[0]
	inUse := i.systemBundle()
	trustNow, trustAfter := inUse.Trust(chain.Certificates, i.now), i.NewCA.Trust(chain.Certificates, i.now)
	// A root in --new-ca also verifies what the old CA below the same root has signed.
	facts := certfacts.Of(leaf, slices.Concat(i.NewCA.Certificates, chain.Certificates[1:]))
	isOnlyUnderRoot := trustAfter != bundle.Untrusted && len(facts.SignedBy) > 0 && !i.cas.isNew(facts)
	isFront := !chain.Listed && !chain.IsForPods() && len(inUse.Certificates) > 0 && trustNow == bundle.Untrusted
	switch {
	case isUnverified && isFront:
		return Item{
			Name:    chain.Route,
			Problem: "is a proxy with a CA of its own, " + leaf.Issuer.String() + ", and hides the API servers",
			Fix:     "list the API servers in --api-server-addresses",
			unknown: true,
		}
	// Unverified leaves out a load balancer's own certificate. That blocks too if the old CA is what verifies it.
	case isUnverified || trustNow > trustAfter || isOnlyUnderRoot:
		return Item{
			Name:    chain.Route,
			Problem: "presents a certificate that the new CA does not verify, issued by " + leaf.Issuer.String(),
			Fix:     "give it a serving certificate from the new CA",
		}
	}
	return Item{}
}

// absentServers reports an API server that is down. Such a server leaves the EndpointSlice, so it shows only as
// a control plane node too many.
func (i *inspection) absentServers(ctx context.Context, endpoints int) []Item {
	all, err := i.readNodes(ctx)
	nodes := 0
	for _, node := range all.all {
		if node.ControlPlane {
			nodes++
		}
	}
	switch {
	case err != nil:
		return []Item{unreadable("the control plane nodes", err)}
	case nodes > endpoints:
		return []Item{{
			Name:    "an API server",
			Problem: fmt.Sprintf("is down: there are %d control plane nodes and %d endpoints", nodes, endpoints),
			Fix:     "bring it back, or list the servers in --api-server-addresses",
			unknown: true,
		}}
	}
	return nil
}

// systemBundle returns what kube-system trusts, with the old CA if the question names it.
func (i *inspection) systemBundle() *bundle.Bundle {
	trusted := i.inventory.CAs.Published
	if i.OldCA != nil {
		trusted = slices.Concat(trusted, i.OldCA.Certificates)
	}
	return &bundle.Bundle{Certificates: trusted}
}
