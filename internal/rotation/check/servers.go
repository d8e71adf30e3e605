package check

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// checkAPIServers names each API server whose certificate a client with only the new CA would not accept.
func (i *inspection) checkAPIServers(ctx context.Context) (items []Item, err error) {
	servers := i.clients.Servers.Probe(ctx)
	for _, failure := range servers.Failures {
		items = append(items, unreadable("an API server", failure))
	}
	if i.clients.Servers.UsesEndpoints() && !servers.Sampled {
		items = append(items, i.absentServers(ctx, servers.Addresses)...)
	}
	now, err := i.clients.Cluster.Now(ctx)
	if err != nil {
		return items, err
	}
	inUse := i.systemBundle(ctx)
	unverified := servers.Unverified(i.NewCA, now)
	for _, chain := range servers.Chains {
		leaf := chain.Certificates[0]
		isUnverified := slices.ContainsFunc(unverified, func(other apiservers.Chain) bool {
			return other.Certificates[0] == leaf
		})
		// Unverified leaves out a load balancer's own certificate. That blocks too if the old CA is what verifies it.
		losesTrust := inUse != nil && inUse.Trust(chain.Certificates, now) > i.NewCA.Trust(chain.Certificates, now)
		if isUnverified || losesTrust {
			items = append(items, Item{
				Name:    chain.Route,
				Problem: "presents a certificate that the new CA does not verify, issued by " + leaf.Issuer.String(),
				Fix:     "give it a serving certificate from the new CA",
			})
		}
	}
	return items, nil
}

// absentServers reports an API server that is down. Such a server leaves the EndpointSlice, so it shows only as
// a control plane node too many.
func (i *inspection) absentServers(ctx context.Context, endpoints int) []Item {
	nodes := 0
	list := i.clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List
	controlPlane := metav1.ListOptions{LabelSelector: "node-role.kubernetes.io/control-plane"}
	_, err := paging.Each(ctx, list, controlPlane, func(*metav1.PartialObjectMetadata) { nodes++ })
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

// systemBundle returns what kube-system trusts, or else the old CA, which may be nil.
func (i *inspection) systemBundle(ctx context.Context) *bundle.Bundle {
	// This is a list, and not a get, so that it needs no other permission than the check of the namespaces.
	byName := metav1.ListOptions{FieldSelector: "metadata.name=" + bundle.ConfigMapName, Limit: 1}
	list, err := i.clients.Core.ConfigMaps(metav1.NamespaceSystem).List(ctx, byName)
	if err != nil || len(list.Items) == 0 {
		return i.OldCA
	}
	return bundle.Read(list.Items[0].Data[bundle.ConfigMapKey])
}
