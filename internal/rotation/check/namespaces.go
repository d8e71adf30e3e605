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

// namespaces is how kube-root-ca.crt stands in each active namespace.
type namespaces struct {
	byName map[string]namespace
	// now is the server's time from before the list.
	now time.Time
	err error
}

type namespace struct {
	// problem is empty if the ConfigMap is as this step needs it.
	problem string
	created time.Time
	// changed is a time by which it got its content, or zero if managedFields do not tell.
	changed time.Time
	// unedited is set if it has had that content since it was created.
	unedited bool
	// wasImmutable is set if that content came by replacing an immutable ConfigMap.
	wasImmutable bool
}

// changeTime returns a time by which a key got its value, or zero. managedFields are cut to the second.
func changeTime(object metav1.Object, key string) time.Time {
	if at := bundle.LastWrite(object, key).Time; at != nil {
		return at.Add(time.Second)
	}
	return time.Time{}
}

// readNamespaces reads them once for all checks.
func (i *inspection) readNamespaces(ctx context.Context) (*namespaces, error) {
	if i.namespaces != nil {
		return i.namespaces, i.namespaces.err
	}
	n := &namespaces{byName: map[string]namespace{}}
	i.namespaces = n
	if n.now, n.err = i.clients.Cluster.Now(ctx); n.err != nil {
		return n, n.err
	}
	reader := published.Reader{ConfigMaps: i.clients.Core, Metadata: i.clients.Metadata}
	n.err = reader.Each(ctx, "", func(active published.Namespace, configMap *corev1.ConfigMap) {
		if configMap == nil {
			n.byName[active.Name] = namespace{problem: "has no " + bundle.ConfigMapName}
			return
		}
		changed := changeTime(configMap, bundle.ConfigMapKey)
		n.byName[active.Name] = namespace{
			problem: i.problemWith(configMap.Data[bundle.ConfigMapKey]), created: active.Created, changed: changed,
			wasImmutable: bundle.LastWrite(configMap, bundle.ConfigMapKey).Manager == bundle.ReplacerFieldManager,
			unedited:     !changed.After(configMap.CreationTimestamp.Add(time.Second)),
		}
	})
	return n, n.err
}

// bornWithIt reports whether a namespace came after kube-system's change, so that no pod there ever had another bundle.
func (n *namespaces) bornWithIt(ns namespace) bool {
	system := n.byName[metav1.NamespaceSystem]
	return ns.unedited && system.problem == "" && !system.changed.IsZero() && !ns.created.Before(system.changed)
}

func (i *inspection) checkNamespaces(ctx context.Context) (items []Item, err error) {
	n, err := i.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	fix := "publish " + i.wanted() + ", and look for Warning Events in the namespace"
	for name, ns := range n.byName {
		if ns.problem != "" {
			items = append(items, Item{Name: name, Problem: ns.problem, Fix: fix})
		}
	}
	return items, nil
}

func (i *inspection) checkSettle(ctx context.Context) (items []Item, err error) {
	n, err := i.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	for name, ns := range n.byName {
		switch left := ns.changed.Add(i.Settle).Sub(n.now); {
		case ns.problem != "": // The check namespaces has it.
		case ns.wasImmutable:
			items = append(items, Item{
				Name: name, Problem: "its ConfigMap was immutable, and a kubelet serves the old one until no pod on its node refers to it", unknown: true,
				Fix: "drain each node that runs its pods, or restart the kubelets and then those pods, and pass --ignore=settle",
			})
		case i.Settle == 0:
		case ns.changed.IsZero():
			items = append(items, Item{Name: name, Problem: "its ConfigMap has no managedFields to tell when it changed", Fix: "wait " + i.Settle.String() + ", and pass --ignore=settle", unknown: true})
		case left > 0 && !n.bornWithIt(ns):
			items = append(items, Item{
				Name: name, Problem: "changed so recently that pods' volumes may not have it yet", Fix: fmt.Sprintf("wait %v", left.Round(time.Second)),
			})
		}
	}
	return items, nil
}
