package check

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/inventory"
)

// This file checks the copies of the CA of etcd or of the front proxy, and its certificates, outside the control
// plane's own files. Prometheus and some network plugins keep those of etcd in a Secret.

// RecordName is the name of the ConfigMap in kube-system in which the driver keeps both CAs.
const RecordName = "credkeeper-rotation"

// hasRotatingCA leaves out the two ConfigMaps that the driver keeps right by itself.
func (i *inspection) hasRotatingCA(store inventory.TrustStore) bool {
	isDrivers := store.Source == inventory.ConfigMaps && store.Object.Namespace == metav1.NamespaceSystem &&
		(store.Object.Name == RecordName || store.Object.Name == inventory.AuthenticationConfigMap)
	return !isDrivers && store.Trusts != nil &&
		slices.ContainsFunc(keysOf(store.Trusts.Certificates).UnsortedList(), i.cas.includes)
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
