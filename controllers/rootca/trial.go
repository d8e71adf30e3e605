package rootca

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// maxCopies bounds how many namespaces are asked which bundle is in use.
const maxCopies = 4

// trialOrder yields the namespaces in scope, those that tenants cannot edit first.
func (p *publisher) trialOrder(yield func(string) bool) {
	preferred := []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
	for _, namespace := range preferred {
		if p.cluster.Covers(namespace) && !yield(namespace) {
			return
		}
	}
	rest := p.namespaceNames()
	slices.Sort(rest)
	for _, namespace := range rest {
		if !slices.Contains(preferred, namespace) && !yield(namespace) {
			return
		}
	}
}

// trialNamespace returns the first namespace that is active and not blocked, or
// "", and its ConfigMap if it has one.
func (p *publisher) trialNamespace(ctx context.Context) (string, *published, error) {
	for namespace := range p.trialOrder {
		if p.blocked.Get(namespace) {
			continue
		}
		if active, current, err := p.look(ctx, namespace); active || err != nil {
			return namespace, current, err
		}
	}
	return "", nil, nil
}

// bundlesInUse returns the copies that pass the checks of a file, from the
// namespaces up to the trial's, and from a few more while there is none.
func (p *publisher) bundlesInUse(ctx context.Context, trial string) (copies []*bundle.Bundle, err error) {
	asked, pastTrial := 0, false
	for namespace := range p.trialOrder {
		if asked == maxCopies || (pastTrial && len(copies) > 0) {
			break
		}
		pastTrial = pastTrial || namespace == trial
		if p.lacksConfigMap(namespace) {
			continue
		}
		asked++
		configMap, err := p.prompt.ConfigMaps(namespace).Get(ctx, bundle.ConfigMapName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading the published bundle: %w", err)
		}
		if parsed, err := bundle.Parse(configMap.Data[bundle.ConfigMapKey]); err == nil {
			copies = append(copies, parsed)
		}
	}
	return copies, nil
}
