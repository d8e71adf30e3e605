package check

import (
	"context"
	"errors"
	"slices"

	"github.com/credkeeper/credkeeper/internal/inventory"
)

// This file checks the copies of the CA of etcd or of the front proxy, and its certificates, outside the control
// plane's own files. Prometheus and some network plugins keep those of etcd in a Secret.

func (i *inspection) hasRotatingCA(store inventory.TrustStore) bool {
	return store.Trusts != nil && slices.ContainsFunc(keysOf(store.Trusts.Certificates).UnsortedList(), i.cas.includes)
}

func (i *inspection) checkStoredCAs(ctx context.Context) ([]Item, error) {
	err := i.readStored(ctx)
	return i.checkStores("put "+i.wantedCAs()+" in it", i.hasRotatingCA), err
}

func (i *inspection) checkStoredCertificates(ctx context.Context) ([]Item, error) {
	_, nodesErr := i.readNodes(ctx)
	err := errors.Join(nodesErr, i.readStored(ctx))
	clients := i.outgoingCertificates(inventory.ClientCertificate)
	return append(clients, i.outgoingCertificates(inventory.ServingCertificate)...), err
}
