package check

import (
	"context"
	"errors"
	"slices"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// This file checks the copies of the CA that the inventory finds in objects and in the operator's files.

// checkStores names each trust store that selected accepts, and that does not have the right CAs.
func (i *inspection) checkStores(fix string, selected func(inventory.TrustStore) bool) (items []Item) {
	for _, store := range i.inventory.TrustStores {
		if !selected(store) {
			continue
		}
		if problem := i.problemWithBundle(store.Trusts); problem != "" {
			items = append(items, Item{Name: store.Location, Problem: problem, Fix: fix})
		}
	}
	// Several contexts of one kubeconfig give the same item.
	return slices.Compact(items)
}

func (i *inspection) checkLegacySecrets(ctx context.Context) ([]Item, error) {
	err := i.inventory.Read(ctx, inventory.Secrets)
	return i.checkStores(i.controllerManagerFix(), func(store inventory.TrustStore) bool { return store.Legacy }), err
}

// checkStoredKubeconfigs checks the kubeconfigs for this cluster in its Secrets and ConfigMaps, and in home's Secrets.
func (i *inspection) checkStoredKubeconfigs(ctx context.Context) ([]Item, error) {
	err := i.readStored(ctx)
	fix := "put " + i.wantedCAs() + " in it, and restart what reads it"
	return i.checkStores(fix, func(store inventory.TrustStore) bool {
		return store.Source != inventory.CABundles && !store.Legacy && !store.Issued
	}), err
}

// readStored reads all objects that may hold a credential.
func (i *inspection) readStored(ctx context.Context) error {
	err := i.inventory.Read(ctx, inventory.CAs, inventory.Secrets, inventory.ConfigMaps)
	return errors.Join(err, i.readHome(ctx).secretsErr)
}

// checkCABundles checks the CAs by which the API servers verify webhooks and aggregated API servers.
func (i *inspection) checkCABundles(ctx context.Context) ([]Item, error) {
	err := i.inventory.Read(ctx, inventory.CAs, inventory.CABundles)
	return i.checkStores("put "+i.wantedCAs()+" in its caBundle", func(store inventory.TrustStore) bool {
		return store.Source == inventory.CABundles
	}), err
}

func (i *inspection) checkKubeconfigFiles(ctx context.Context) (items []Item, err error) {
	if len(i.KubeconfigFiles) == 0 {
		return nil, nil
	}
	_ = i.inventory.Read(ctx, inventory.Files) // Each file has its own error.
	for _, file := range i.inventory.Files {
		if item := i.checkKubeconfigFile(ctx, file); item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, i.inventory.Read(ctx, inventory.CAs)
}

// checkKubeconfigFile checks each context that is for this cluster. The item has no Problem if nothing is wrong.
func (i *inspection) checkKubeconfigFile(ctx context.Context, file inventory.File) Item {
	isForCluster := false
	for _, cluster := range file.Clusters {
		if !cluster.IsOwn && !i.reachesDirectly(ctx, cluster) {
			continue
		}
		isForCluster = true
		if problem := i.problemWithBundle(cluster.Trusts); problem != "" {
			fix := "put " + i.wantedCAs() + " in it with kubectl config set-cluster, and restart what reads it"
			return Item{Name: file.Path, Problem: problem, Fix: fix}
		}
	}
	if file.Err != nil {
		return unreadable(file.Path, file.Err)
	}
	if !isForCluster {
		i.warn(file.Path + " does not verify this cluster by its CAs. " +
			"It was taken to be for another cluster, or for a proxy with a CA of its own.")
	}
	return Item{}
}

// reachesDirectly reports whether a context with none of the cluster's CAs is for this cluster all the same.
// It is if it has the cluster's address, unless a proxy answers there with a certificate that the context trusts.
func (i *inspection) reachesDirectly(ctx context.Context, cluster inventory.FileCluster) bool {
	if cluster.Trusts == nil || !i.inventory.IsOwnAddress(cluster.Server) {
		return false
	}
	_ = i.inventory.Read(ctx, inventory.APIServers) // With no chain to show for it, the context counts as direct.
	return !slices.ContainsFunc(i.inventory.Servers.Chains, func(chain apiservers.Chain) bool {
		return cluster.Trusts.Trust(chain.Certificates, i.now) != bundle.Untrusted
	})
}
