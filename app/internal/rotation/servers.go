package rotation

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

func (i *inspection) checkAPIServers(ctx context.Context) (items []Item, err error) {
	servers := i.clients.Servers.Probe(ctx)
	for _, failure := range servers.Failures {
		items = append(items, unreadable("an API server", failure))
	}
	now, err := i.clients.Cluster.Now(ctx)
	if err != nil {
		return items, err
	}
	inUse := i.systemBundle(ctx)
	unverified := servers.Unverified(i.NewCA, now)
	for _, chain := range servers.Chains {
		// A load balancer's own certificate is no offender, unless the old CA is what verifies it.
		loses := inUse != nil && inUse.Trust(chain.Certificates, now) > i.NewCA.Trust(chain.Certificates, now)
		if loses || slices.ContainsFunc(unverified, func(c apiservers.Chain) bool { return c.Certificates[0] == chain.Certificates[0] }) {
			items = append(items, Item{
				Name: chain.Route, Problem: "presents a certificate that the new CA does not verify, issued by " + chain.Certificates[0].Issuer.String(),
				Fix: "give it a serving certificate from the new CA",
			})
		}
	}
	return items, nil
}

// systemBundle returns what kube-system trusts, or else the old CA, which may be nil.
func (i *inspection) systemBundle(ctx context.Context) *bundle.Bundle {
	list, err := i.clients.Core.ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + bundle.ConfigMapName, Limit: 1})
	if err != nil || len(list.Items) == 0 {
		return i.OldCA
	}
	return bundle.Read(list.Items[0].Data[bundle.ConfigMapKey])
}
