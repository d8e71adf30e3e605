package rootca

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// maxTrialCandidates bounds the search for a trial namespace, since a policy may block them all.
const maxTrialCandidates = 4

// protectedNamespaces are those in scope that tenants cannot edit, or else the only one in scope.
func (p *publisher) protectedNamespaces() []string {
	if p.only != "" {
		return []string{p.only}
	}
	return []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
}

// trialOrder yields the protected namespaces, and then the others by name.
func (p *publisher) trialOrder(yield func(string) bool) {
	protected := p.protectedNamespaces()
	for _, namespace := range protected {
		if !yield(namespace) {
			return
		}
	}
	for _, namespace := range slices.Sorted(slices.Values(p.namespaceNames())) {
		if !slices.Contains(protected, namespace) && !yield(namespace) {
			return
		}
	}
}

// trialNamespace returns the first active namespace that can take a change, or
// "", and its ConfigMap if it has one.
func (p *publisher) trialNamespace(ctx context.Context) (string, *published, error) {
	passedOver := 0
	for namespace := range p.trialOrder {
		active, current, err := p.look(ctx, namespace)
		if err != nil {
			return "", nil, err
		}
		if !active {
			continue
		}
		// An immutable copy may be long out of date, and proves nothing by staying.
		if stuck := current != nil && current.frozen && !p.replaceImmutable; !stuck && !p.blocked.Get(namespace) {
			return namespace, current, nil
		}
		if passedOver++; passedOver == maxTrialCandidates {
			break
		}
	}
	return "", nil, nil
}

// otherBundleIn returns a namespace's bundle if it is not wanted and passes the checks of a file.
func (p *publisher) otherBundleIn(ctx context.Context, namespace string, wanted *bundle.Bundle) (*bundle.Bundle, error) {
	if current, err := p.published(ctx, namespace); err != nil || current == nil || current.holds(wanted) {
		return nil, err
	}
	configMap, err := p.prompt.ConfigMaps(namespace).Get(ctx, bundle.ConfigMapName, metav1.GetOptions{})
	if err != nil {
		return nil, asConflict(err)
	}
	parsed, _ := bundle.Parse(configMap.Data[bundle.ConfigMapKey])
	return parsed, nil
}
