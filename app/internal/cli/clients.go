package cli

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/legacytracking"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/published"
)

// Clients talk to one cluster, over one connection.
type Clients struct {
	Cluster  *cluster.Cluster
	Core     corev1client.CoreV1Interface
	Leases   coordinationv1client.LeasesGetter
	RBAC     rbacv1client.RbacV1Interface
	Metadata metadata.Interface
	// Config is the configuration as the kubeconfig has it.
	Config *rest.Config

	// Fleet is set if the credentials come from a fleet's Secret. Otherwise Source says where they come from.
	Fleet  *Fleet
	Source kubeconfig.Source
	// FleetTarget names that Secret of the fleet, as namespace/name.
	FleetTarget string

	// shared is the configuration that the clients above were made from. A client made from it uses their connection.
	shared *rest.Config
	// home connects to the home cluster at its first call, since most commands never need home.
	home func() (*Clients, error)
}

// Home returns the home cluster of a target that ClusterFlags or a Fleet has connected to.
func (c *Clients) Home() (*Clients, error) { return c.home() }

// Prober returns a prober for the API servers that a value of --api-server-addresses names.
func (c *Clients) Prober(addresses string) (*apiservers.Prober, error) {
	prober, err := apiservers.NewProber(c.Cluster, addresses, c.Source.IsPod())
	if err != nil {
		return nil, fmt.Errorf("--api-server-addresses: %w", err)
	}
	return prober, nil
}

// InventoryClients returns the clients by which an inventory reads this cluster.
func (c *Clients) InventoryClients(prober *apiservers.Prober) inventory.Clients {
	return inventory.Clients{
		Config:    c.shared,
		Core:      c.Core,
		Metadata:  c.Metadata,
		Servers:   prober,
		Address:   c.Config.Host,
		ServerCA:  c.Config.CAData,
		Namespace: c.Cluster.Namespace(),
	}
}

// Published returns a reader of the root CA that each namespace holds.
func (c *Clients) Published() published.Reader {
	return published.Reader{ConfigMaps: c.Core, Metadata: c.Metadata}
}

// LegacyTrackingSince returns the day on which the tracking of legacy tokens began, or zero if tracking is off.
func (c *Clients) LegacyTrackingSince(ctx context.Context) (time.Time, error) {
	configMaps := c.Core.ConfigMaps(metav1.NamespaceSystem)
	configMap, err := configMaps.Get(ctx, legacytracking.ConfigMapName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return time.Time{}, nil
	}
	if err != nil {
		return time.Time{}, err
	}
	since, _ := legacytracking.Since(configMap)
	return since, nil
}
