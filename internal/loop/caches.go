package loop

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
)

// Caches are informers by namespace, or one under "" for all.
type Caches[S any] map[string]*cluster.Informer[S]

// WatchEach watches each namespace with an informer of its own, which needs no cluster-wide permission.
// The namespace "*" stands for all that the Cluster covers.
func WatchEach[O cluster.Object, S any](
	c *cluster.Cluster, namespaces []string, scope cluster.Scope, summarize func(O) S,
) (Caches[S], error) {
	if slices.Contains(namespaces, "*") {
		namespaces = []string{c.Namespace()}
	}
	caches, listed := Caches[S]{}, sets.New(namespaces...)
	for namespace := range listed {
		scope.Namespace = namespace
		scope.Light = len(listed) > 1
		informer, err := cluster.Watch(c, scope, summarize)
		if err != nil {
			return nil, err
		}
		caches[namespace] = informer
	}
	return caches, nil
}

// Of returns the informer that covers a namespace, or nil if the namespace is not watched.
func (cs Caches[S]) Of(namespace string) *cluster.Informer[S] {
	if informer, listed := cs[namespace]; listed {
		return informer
	}
	return cs[metav1.NamespaceAll]
}

// Synced reports whether a watched namespace's first list has arrived.
func (cs Caches[S]) Synced(namespace string) bool {
	select {
	case <-cs.Of(namespace).Synced():
		return true
	default:
		return false
	}
}

// Peek looks an object up with no request. An object in a namespace that is not watched is Absent.
func (cs Caches[S]) Peek(name cache.ObjectName) (summary S, knowledge cluster.Knowledge) {
	informer := cs.Of(name.Namespace)
	if informer == nil {
		return summary, cluster.Absent
	}
	return informer.Peek(name)
}

// Informers returns the caches for a loop's Config.
// All are optional, since a namespace that cannot be read must not stop work in the others.
func (cs Caches[S]) Informers() (informers []Informer) {
	for _, namespace := range slices.Sorted(maps.Keys(cs)) {
		informers = append(informers, Optional(cs[namespace]))
	}
	return informers
}

// Names lists the objects in all namespaces.
func (cs Caches[S]) Names() (names []cache.ObjectName) {
	for _, informer := range cs {
		names = append(names, informer.Names()...)
	}
	return names
}

// OnChange registers handler with each informer.
func (cs Caches[S]) OnChange(handler func(cache.ObjectName)) {
	for _, informer := range cs {
		informer.OnChange(handler)
	}
}
