package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/issued"
)

// homeState is what is known of Clients.Home.
type homeState struct {
	// client is nil if there is no other home than the cluster itself, or if connectErr is set.
	client     corev1client.CoreV1Interface
	connectErr error
	// secretsErr is why home's Secrets are not all in the inventory.
	secretsErr error
}

// readHome adds home's Secrets to the inventory at its first call.
func (i *inspection) readHome(ctx context.Context) *homeState {
	if i.home != nil {
		return i.home
	}
	i.home = &homeState{}
	home := i.clients.Home
	if home == nil || (home.Guessed && !i.anchorsName(ctx, home)) {
		return i.home
	}
	if home.Err != nil {
		err := fmt.Errorf("the home cluster: %w", home.Err)
		i.home.connectErr, i.home.secretsErr = err, err
		return i.home
	}
	i.home.client = home.Core
	secrets := inventory.ReadHome(ctx, home.Core, home.FleetNamespaces, nil)
	i.inventory.AddFromHome(ctx, secrets)
	if gap := secrets.Gap; gap != nil && gap.Failed {
		i.home.secretsErr = errors.New(gap.Source + ": " + gap.Reason)
	} else if gap != nil {
		i.warn("Reading the " + gap.Source + " is " + gap.Reason + ".")
	}
	return i.home
}

// anchorsName reports whether one of the cluster's anchors names a cluster as its home.
func (i *inspection) anchorsName(ctx context.Context, home *Home) bool {
	_ = i.inventory.Read(ctx, inventory.Secrets) // The checks that need the anchors report a failure.
	if len(i.inventory.Anchors) == 0 || home.Err != nil {
		return false
	}
	id := clusterID(ctx, home.Core)
	return slices.ContainsFunc(i.inventory.Anchors, func(anchor issued.Anchor) bool { return anchor.Home == id })
}

// clusterID returns the UID by which an anchor names its home, or "" if that cannot be read.
func clusterID(ctx context.Context, client corev1client.NamespacesGetter) types.UID {
	system, err := client.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return system.UID
}
