package check

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// checkIssuedKubeconfigs checks the CAs or the token in each kubeconfig that credkeeper has issued for this cluster.
// It finds them by the cluster's anchors, so it also learns of those that another home holds.
func (i *inspection) checkIssuedKubeconfigs(ctx context.Context) (items []Item, err error) {
	err = i.inventory.Read(ctx, inventory.Secrets)
	for _, anchor := range i.inventory.Anchors {
		if item := i.checkIssued(ctx, anchor); item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, err
}

// checkIssued checks the kubeconfig of one anchor. The item has no Problem if nothing is wrong.
func (i *inspection) checkIssued(ctx context.Context, anchor issued.Anchor) Item {
	name := anchor.Request.String()
	home := i.readHome(ctx)
	candidates := []corev1client.CoreV1Interface{i.clients.Core}
	if home.client != nil {
		candidates = slices.Insert(candidates, 0, home.client)
	}
	failure := home.connectErr
	for _, candidate := range candidates {
		request, err := candidate.Secrets(anchor.Request.Namespace).Get(ctx, anchor.Request.Name, metav1.GetOptions{})
		if err == nil && request.Annotations[issued.AnchorAnnotation] == anchor.Name().String() {
			return i.checkRequest(ctx, name, request)
		}
		// A home that was named is the one whose failure matters.
		if err != nil && !apierrors.IsNotFound(err) && candidate == candidates[0] {
			failure = err
		}
	}
	if failure != nil {
		return unreadable(name, failure)
	}
	isItsHome := func(candidate corev1client.CoreV1Interface) bool { return clusterID(ctx, candidate) == anchor.Home }
	if slices.ContainsFunc(candidates, isItsHome) {
		return Item{
			Name:    name,
			Problem: fmt.Sprintf("has the anchor %s, and its home no longer has that request", anchor.Name()),
			Fix:     "wait for the daemon to clean up, or delete the anchor to revoke the kubeconfig",
			unknown: true,
		}
	}
	return Item{
		Name:    name,
		Problem: fmt.Sprintf("has the anchor %s, and is not at this home", anchor.Name()),
		Fix: fmt.Sprintf("give check-rotation its home, whose kube-system has the UID %s, as --kubeconfig, "+
			"and this cluster as --target-kubeconfig", anchor.Home),
		unknown: true,
	}
}

func (i *inspection) checkRequest(ctx context.Context, name string, request *corev1.Secret) Item {
	if i.Kind == nodestep.AccountKey {
		return i.checkIssuedToken(ctx, name, request)
	}
	ca, err := issued.LayoutOf(request).CA(request)
	if err != nil {
		return unreadable(name, err)
	}
	// With no CA, its clients trust the system's roots, which a rotation does not touch.
	if ca == "" {
		return Item{}
	}
	return Item{
		Name:    name,
		Problem: i.problemWith(ca),
		Fix:     "publish " + i.wantedCAs() + " in kube-system, which the issuer follows, and read the Secret's Events",
	}
}
