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

// checkIssuedKubeconfigs goes by the cluster's anchors, so it also knows of those that another home holds.
func (i *inspection) checkIssuedKubeconfigs(ctx context.Context) (items []Item, err error) {
	var anchors []issued.Anchor
	list := i.clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).List
	_, err = paging.Each(ctx, list, metav1.ListOptions{LabelSelector: issued.AnchorLabel}, func(secret *metav1.PartialObjectMetadata) {
		if a := issued.AnchorOf(secret); a != (issued.Anchor{}) {
			anchors = append(anchors, a)
		}
	})
	for _, a := range anchors {
		if item := i.checkIssued(ctx, a); item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, err
}

func (i *inspection) checkIssued(ctx context.Context, a issued.Anchor) Item {
	name := a.Request.String()
	request, err := i.clients.ReadAtHome(ctx, a.Request)
	if apierrors.IsNotFound(err) || (err == nil && request.Annotations[issued.AnchorAnnotation] != a.Name().String()) {
		return Item{Name: name, unknown: true, Problem: fmt.Sprintf("has the anchor %s, and is not at this home", a.Name()),
			Fix: "pass its home as --kubeconfig and this cluster as --target-kubeconfig, or delete the anchor to revoke it"}
	} else if err != nil {
		return unreadable(name, err)
	}
	ca, err := issued.LayoutOf(request).CA(request)
	if err != nil {
		return unreadable(name, err)
	}
	// With no CA, its clients trust the system's roots, which a rotation does not touch.
	if ca == "" {
		return Item{}
	}
	return Item{Name: name, Problem: i.problemWith(ca), Fix: "publish " + i.wanted() + " in kube-system, which the issuer follows, and read the Secret's Events"}
}
