package cli

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/paging"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// KubeconfigRequests has the metadata of requests for kubeconfigs, in the order of their names.
// The key is the target that they name, which is empty without a fleet.
type KubeconfigRequests map[string][]metav1.Object

// ListKubeconfigRequests reads the requests in some namespaces of a home cluster, or in all for "*".
func (c *Clients) ListKubeconfigRequests(ctx context.Context, namespaces ...string) (KubeconfigRequests, error) {
	if slices.Contains(namespaces, "*") {
		namespaces = []string{metav1.NamespaceAll}
	}
	requests := KubeconfigRequests{}
	collect := func(secret *metav1.PartialObjectMetadata) {
		if tokenrequest.Asks(secret, issued.RequestLabel) {
			target := tokenrequest.Annotation(secret, issued.TargetAnnotation, tokenrequest.MaxValue)
			requests[target] = append(requests[target], secret.DeepCopy())
		}
	}
	secrets := c.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets"))
	labelled := metav1.ListOptions{LabelSelector: issued.RequestLabel}
	for namespace := range sets.New(namespaces...) {
		if _, err := paging.Each(ctx, secrets.Namespace(namespace).List, labelled, collect); err != nil {
			return nil, err
		}
	}
	for _, ofTarget := range requests {
		slices.SortFunc(ofTarget, func(a, b metav1.Object) int {
			return cmp.Compare(cache.MetaObjectToName(a).String(), cache.MetaObjectToName(b).String())
		})
	}
	return requests, nil
}
