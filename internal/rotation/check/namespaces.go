package check

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/published"
)

// namespaceStates has the state of kube-root-ca.crt in each active namespace.
type namespaceStates struct {
	byName map[string]namespaceState
	// err is why the namespaces could not be read.
	err error
}

type namespaceState struct {
	// problem is empty if the ConfigMap is as this step needs it.
	problem string
	// created is when the namespace was created.
	created time.Time
	// changed is a time by which the ConfigMap had its content, or zero if its managedFields do not tell.
	changed time.Time
	// configMapCreated is when the ConfigMap was created, and unedited is set if it was created with that content.
	configMapCreated time.Time
	unedited         bool
	// wasImmutable is set if the publisher put this ConfigMap in the place of an immutable ConfigMap.
	wasImmutable bool
	// wasMutable is set if the publisher saw a mutable ConfigMap deleted, and put this ConfigMap in its place.
	wasMutable bool
}

// publishedWithin is how soon a running publisher gives a new namespace its ConfigMap.
// A ConfigMap that is younger than that may have had a predecessor.
const publishedWithin = 2 * time.Second

// configMapDelay is how long after the namespace its ConfigMap was created.
func (n namespaceState) configMapDelay() time.Duration { return n.configMapCreated.Sub(n.created) }

// readNamespaces reads the namespaces at its first call, and gives every later check the same result.
func (i *inspection) readNamespaces(ctx context.Context) (*namespaceStates, error) {
	if i.namespaces == nil {
		i.namespaces = &namespaceStates{byName: map[string]namespaceState{}}
		i.namespaces.err = i.fillNamespaces(ctx, i.namespaces)
	}
	return i.namespaces, i.namespaces.err
}

func (i *inspection) fillNamespaces(ctx context.Context, states *namespaceStates) error {
	if i.clockErr != nil {
		return i.clockErr
	}
	reader := published.Reader{ConfigMaps: i.clients.Core, Metadata: i.clients.Metadata}
	return reader.Each(ctx, "", func(active published.Namespace, configMap *corev1.ConfigMap) {
		if configMap == nil {
			states.byName[active.Name] = namespaceState{problem: "has no " + bundle.ConfigMapName}
			return
		}
		changed := bundle.ChangeTime(configMap, bundle.ConfigMapKey)
		states.byName[active.Name] = namespaceState{
			problem:          i.problemWith(configMap.Data[bundle.ConfigMapKey]),
			created:          active.Created,
			changed:          changed,
			configMapCreated: configMap.CreationTimestamp.Time,
			wasMutable:       hasManager(configMap, bundle.RestorerFieldManager),
			unedited:         !changed.After(configMap.CreationTimestamp.Add(time.Second)),
			wasImmutable:     hasManager(configMap, bundle.ReplacerFieldManager),
		}
	})
}

func hasManager(configMap *corev1.ConfigMap, manager string) bool {
	return slices.ContainsFunc(configMap.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == manager
	})
}

// createdAfterChange reports whether a namespace was created after kube-system got the right bundle, and has had
// one bundle ever since. No pod in such a namespace has seen the earlier bundle.
func (s *namespaceStates) createdAfterChange(namespace namespaceState) bool {
	system := s.byName[metav1.NamespaceSystem]
	if system.problem != "" || system.changed.IsZero() {
		return false
	}
	isFirstBundle := namespace.unedited && namespace.configMapDelay() <= publishedWithin
	return isFirstBundle && !namespace.created.Before(system.changed)
}

// checkNamespaces names each namespace whose ConfigMap does not have the right CAs.
func (i *inspection) checkNamespaces(ctx context.Context) (items []Item, err error) {
	namespaces, err := i.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	fix := "publish " + i.wantedCAs() + ", and look for Warning Events in the namespace"
	for name, namespace := range namespaces.byName {
		if namespace.problem != "" {
			items = append(items, Item{Name: name, Problem: namespace.problem, Fix: fix})
		}
	}
	return items, nil
}
