package check

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// checkIssuedKubeconfigs checks the CAs in each kubeconfig that credkeeper has issued for this cluster.
// It finds them by the cluster's anchors, so it also learns of those that another home holds.
func (i *inspection) checkIssuedKubeconfigs(ctx context.Context) (items []Item, err error) {
	var anchors []issued.Anchor
	list := i.clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).List
	labelled := metav1.ListOptions{LabelSelector: issued.AnchorLabel}
	_, err = paging.Each(ctx, list, labelled, func(secret *metav1.PartialObjectMetadata) {
		if anchor := issued.AnchorOf(secret); anchor != (issued.Anchor{}) {
			anchors = append(anchors, anchor)
		}
	})
	for _, anchor := range anchors {
		if item := i.checkIssued(ctx, anchor); item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, err
}

// checkIssued checks the kubeconfig of one anchor. The item has no Problem if nothing is wrong.
func (i *inspection) checkIssued(ctx context.Context, anchor issued.Anchor) Item {
	name := anchor.Request.String()
	request, err := i.clients.ReadAtHome(ctx, anchor.Request)
	if err != nil && !apierrors.IsNotFound(err) {
		return unreadable(name, err)
	}
	if err != nil || request.Annotations[issued.AnchorAnnotation] != anchor.Name().String() {
		return Item{
			Name:    name,
			Problem: fmt.Sprintf("has the anchor %s, and is not at this home", anchor.Name()),
			Fix: "pass its home as --kubeconfig and this cluster as --target-kubeconfig, " +
				"or delete the anchor to revoke it",
			unknown: true,
		}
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
