package check

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/published"
)

// namespaceStates has the state of kube-root-ca.crt in each active namespace.
type namespaceStates struct {
	byName map[string]namespaceState
	// now is the server's time from before the list.
	now time.Time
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
	// unedited is set if the ConfigMap was created with that content.
	unedited bool
	// wasImmutable is set if that content came by replacing an immutable ConfigMap.
	wasImmutable bool
}

// changeTime returns a time by which a key had its value, or zero if the object's managedFields do not tell.
func changeTime(object metav1.Object, key string) time.Time {
	if at := bundle.LastWrite(object, key).Time; at != nil {
		return at.Add(time.Second) // The times in managedFields are cut to the second.
	}
	return time.Time{}
}

// readNamespaces reads the namespaces at its first call, and gives every later check the same result.
func (i *inspection) readNamespaces(ctx context.Context) (*namespaceStates, error) {
	if i.namespaces == nil {
		i.namespaces = &namespaceStates{byName: map[string]namespaceState{}}
		i.namespaces.err = i.fillNamespaces(ctx, i.namespaces)
	}
	return i.namespaces, i.namespaces.err
}

func (i *inspection) fillNamespaces(ctx context.Context, states *namespaceStates) error {
	now, err := i.clients.Cluster.Now(ctx)
	if err != nil {
		return err
	}
	states.now = now
	reader := published.Reader{ConfigMaps: i.clients.Core, Metadata: i.clients.Metadata}
	return reader.Each(ctx, "", func(active published.Namespace, configMap *corev1.ConfigMap) {
		if configMap == nil {
			states.byName[active.Name] = namespaceState{problem: "has no " + bundle.ConfigMapName}
			return
		}
		changed := changeTime(configMap, bundle.ConfigMapKey)
		states.byName[active.Name] = namespaceState{
			problem:      i.problemWith(configMap.Data[bundle.ConfigMapKey]),
			created:      active.Created,
			changed:      changed,
			unedited:     !changed.After(configMap.CreationTimestamp.Add(time.Second)),
			wasImmutable: bundle.LastWrite(configMap, bundle.ConfigMapKey).Manager == bundle.ReplacerFieldManager,
		}
	})
}

// createdAfterChange reports whether a namespace was created after kube-system got the right bundle, and has had
// one bundle ever since. No pod in such a namespace has seen the earlier bundle.
func (s *namespaceStates) createdAfterChange(namespace namespaceState) bool {
	system := s.byName[metav1.NamespaceSystem]
	if system.problem != "" || system.changed.IsZero() {
		return false
	}
	return namespace.unedited && !namespace.created.Before(system.changed)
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

// checkSettle names each namespace whose ConfigMap is right, but may not have reached its pods' volumes yet.
func (i *inspection) checkSettle(ctx context.Context) (items []Item, err error) {
	namespaces, err := i.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	for name, namespace := range namespaces.byName {
		remaining := namespace.changed.Add(i.Settle).Sub(namespaces.now)
		switch {
		case namespace.problem != "": // checkNamespaces reports it.
		case namespace.wasImmutable:
			items = append(items, Item{
				Name: name,
				Problem: "its ConfigMap was immutable, " +
					"and a kubelet serves the old one until no pod on its node refers to it",
				Fix: "drain each node that runs its pods, or restart the kubelets and then those pods, " +
					"and pass --ignore=settle",
				unknown: true,
			})
		case i.Settle == 0: // The user asks for no wait, so the time of the change does not matter.
		case namespace.changed.IsZero():
			items = append(items, Item{
				Name:    name,
				Problem: "its ConfigMap has no managedFields to tell when it changed",
				Fix:     "wait " + i.Settle.String() + ", and pass --ignore=settle",
				unknown: true,
			})
		case remaining > 0 && !namespaces.createdAfterChange(namespace):
			items = append(items, Item{
				Name:    name,
				Problem: "changed so recently that pods' volumes may not have it yet",
				Fix:     fmt.Sprintf("wait %v", remaining.Round(time.Second)),
			})
		}
	}
	return items, nil
}
