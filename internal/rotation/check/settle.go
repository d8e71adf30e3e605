package check

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// checkSettle names each namespace and each other object whose CAs are right, but may not have reached its pods'
// volumes yet.
func (i *inspection) checkSettle(ctx context.Context) (items []Item, err error) {
	namespaces, err := i.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	pods := i.scanPods(ctx)
	for name, namespace := range namespaces.byName {
		// Where the pods or their nodes cannot be seen, what the kubelets serve is open.
		isBlind := pods.err != nil || (namespace.wasImmutable && len(i.nodes.all) == 0)
		switch {
		case namespace.problem != "": // checkNamespaces reports it.
		case pods.pinning[name].Len() > 0 || (isBlind && i.mayHaveBeenImmutable(namespace)):
			items = append(items, pinnedItem(name, namespace, pods.pinning[name]))
		case i.Settle == 0: // The user asks for no wait, so the time of the change does not matter.
		case namespace.changed.IsZero():
			items = append(items, Item{
				Name:    name,
				Problem: "its ConfigMap has no managedFields to tell when it changed",
				Fix:     "wait " + i.Settle.String() + ", and pass --ignore=settle",
				unknown: true,
			})
		case !namespaces.createdAfterChange(namespace):
			items = append(items, i.unsettled(name, namespace.changed)...)
		}
	}
	for location, changed := range pods.followed {
		items = append(items, i.unsettled(location, changed)...)
	}
	return items, nil
}

// unsettled returns an item if the kubelets have not had the time to deliver a change.
func (i *inspection) unsettled(name string, changed time.Time) []Item {
	if i.Settle == 0 {
		return nil
	}
	return i.waitUntil(changed.Add(i.Settle), name, "changed so recently that pods' volumes may not have it yet")
}

// waitUntil returns an item that only time can mend, or nothing once that time has come.
func (i *inspection) waitUntil(end time.Time, name, problem string) []Item {
	remaining := end.Sub(i.now)
	if remaining <= 0 {
		return nil
	}
	fix := fmt.Sprintf("wait %v", remaining.Round(time.Second))
	return []Item{{Name: name, Problem: problem, Fix: fix, Wait: remaining}}
}

// firstPublishedWithin is how long a namespace may wait for its first ConfigMap, as when a cluster is being set up.
const firstPublishedWithin = 5 * time.Minute

// mayHaveBeenImmutable reports whether a namespace's ConfigMap may have replaced an immutable ConfigMap during the
// rotation. A deleted ConfigMap leaves no trace, so that goes for any ConfigMap that was recreated, unless the
// publisher has seen otherwise.
func (i *inspection) mayHaveBeenImmutable(namespace namespaceState) bool {
	switch {
	case namespace.wasImmutable:
		return true
	case namespace.wasMutable || namespace.configMapCreated.Before(i.cas.newSince):
		return false
	case namespace.unedited && namespace.created.Before(i.namespaces.byName["kube-system"].changed):
		// The namespace had a ConfigMap with other content, and no edit has brought this one.
		return namespace.configMapDelay() > publishedWithin
	}
	return namespace.configMapDelay() > firstPublishedWithin
}

func pinnedItem(name string, namespace namespaceState, nodes sets.Set[string]) Item {
	where := "each node that runs its pods"
	if nodes.Len() > 0 && !nodes.Has("") {
		where = strings.Join(sets.List(nodes), ", ")
	}
	item := Item{
		Name:    name,
		Problem: "its ConfigMap was immutable, and a kubelet serves the old one until no pod on its node refers to it",
		Fix:     "restart the kubelet of " + where + thenReport + ". Or drain the node, and pass --ignore=settle",
		unknown: true,
	}
	if !namespace.wasImmutable {
		item.Problem = "its ConfigMap was recreated. " +
			"If the earlier one was immutable, a kubelet serves that until no pod on its node refers to it"
		item.Fix = "restart the kubelet of " + where + thenReport + ". If it was not immutable, pass --ignore=settle"
	}
	return item
}
