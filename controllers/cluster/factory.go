package cluster

import (
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
)

// Watch returns the cluster's informer for a scope and a summary type, and
// creates it if this is the first call for that pair. It runs for as long as
// the Cluster does.
//
// summarize must depend on the object alone, and neither change nor keep it.
func Watch[O Object, S any](c *Cluster, scope Scope, summarize func(O) S) (*Informer[S], error) {
	f := &c.informers
	f.mu.Lock()
	defer f.mu.Unlock()
	key := informerKey{scope: scope, summary: reflect.TypeFor[S]()}
	if shared, found := f.informers[key].(*Informer[S]); found {
		return shared, nil
	}

	// A rate limit of its own, so that one controller's live reads hold up no other's.
	config := c.Config("shared-informers")
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	names := metadataReader{client.Resource(scope.Resource)}
	var objects reader = names
	if reflect.TypeFor[O]() != reflect.TypeFor[*metav1.PartialObjectMetadata]() {
		if objects, err = newTypedReader(config, scope.Resource); err != nil {
			return nil, err
		}
	}
	informer := &Informer[S]{
		scope:     scope,
		reader:    objects,
		watched:   objects,
		summarize: func(object runtime.Object) S { return summarize(object.(O)) },
		live:      c.options.DisableCache,
		synced:    make(chan struct{}),
	}
	if informer.live {
		informer.watched = names
	}
	f.informers[key] = informer
	c.Go(informer.run)
	return informer, nil
}

// informerFactory shares informers by scope.
type informerFactory struct {
	mu        sync.Mutex
	informers map[informerKey]anyInformer
}

type informerKey struct {
	scope   Scope
	summary reflect.Type
}

// anyInformer is an Informer of whichever summary type.
type anyInformer interface{ Ready() error }
