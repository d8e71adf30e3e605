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

// WatchEach looks at each namespace apart, which needs no cluster-wide permission. "*" is all that c covers.
func WatchEach[O cluster.Object, S any](c *cluster.Cluster, namespaces []string, scope cluster.Scope, summarize func(O) S) (Caches[S], error) {
	if slices.Contains(namespaces, "*") {
		namespaces = []string{c.Namespace()}
	}
	caches, listed := Caches[S]{}, sets.New(namespaces...)
	for namespace := range listed {
		scope.Namespace, scope.Light = namespace, len(listed) > 1
		informer, err := cluster.Watch(c, scope, summarize)
		if err != nil {
			return nil, err
		}
		caches[namespace] = informer
	}
	return caches, nil
}

// Of returns nil for a namespace that is not watched.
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

// Cached returns the zero S for an object that is not known.
func (cs Caches[S]) Cached(name cache.ObjectName) (summary S) {
	if informer := cs.Of(name.Namespace); informer != nil {
		summary, _ = informer.Cached(name)
	}
	return summary
}

// Informers are all optional, since a namespace that cannot be read must not stop work in the others.
func (cs Caches[S]) Informers() (informers []Informer) {
	for _, namespace := range slices.Sorted(maps.Keys(cs)) {
		informers = append(informers, Optional(cs[namespace]))
	}
	return informers
}

// Names lists the objects of all.
func (cs Caches[S]) Names() (names []cache.ObjectName) {
	for _, informer := range cs {
		names = append(names, informer.Names()...)
	}
	return names
}

// OnChange registers handler with each.
func (cs Caches[S]) OnChange(handler func(cache.ObjectName)) {
	for _, informer := range cs {
		informer.OnChange(handler)
	}
}
