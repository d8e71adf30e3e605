package cluster

import (
	"context"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/controllers/cluster/internal/listwatch"
)

// Watch returns an informer that keeps summarize's result for each object in a
// scope. Callers with the same scope and the same function value share the informer.
// It runs until the Cluster stops, or until each of those callers has stopped it.
//
// summarize must depend on the object alone, and neither change nor keep the object.
func Watch[O Object, S any](c *Cluster, scope Scope, summarize func(O) S) (*Informer[S], error) {
	key := informerKey{scope: scope, summarize: reflect.ValueOf(summarize)}
	registry := &c.informers
	registry.mu.Lock()
	defer registry.mu.Unlock()
	if shared, found := registry.shared[key]; found {
		shared.users++
		return shared.informer.(*Informer[S]), nil
	}

	informer, err := newInformer(c, scope, summarize)
	if err != nil {
		return nil, err
	}
	informer.release = func() { registry.release(key, informer) }
	wanted, stop := context.WithCancel(context.Background())
	if err := informer.start(wanted, c, scope); err != nil {
		stop()
		return nil, err
	}
	registry.shared[key] = &sharedInformer{informer: informer, users: 1, stop: stop}
	return informer, nil
}

// newInformer returns an Informer with its source of lists and watches. It has no store until it is started.
func newInformer[O Object, S any](c *Cluster, scope Scope, summarize func(O) S) (*Informer[S], error) {
	// Each informer has a rate limit of its own, so that one controller's live reads hold up no other's.
	config := c.Config("shared-informers")
	metadata, err := listwatch.NewReader(config, scope.Resource, true, c.decodePolicy())
	if err != nil {
		return nil, err
	}
	var example O
	_, metadataOnly := runtime.Object(example).(*metav1.PartialObjectMetadata)
	objects := metadata
	if !metadataOnly {
		if objects, err = listwatch.NewReader(config, scope.Resource, false, c.decodePolicy()); err != nil {
			return nil, err
		}
	}
	i := &Informer[S]{
		subject:       scope.describe(),
		watchedType:   example,
		reader:        objects,
		check:         checkKind[O],
		summarize:     func(object runtime.Object) S { return summarize(object.(O)) },
		cacheDisabled: c.options.DisableCache,
		writes:        map[string]*write[S]{},
	}
	source := listwatch.Config{
		Objects:       objects,
		Metadata:      metadata,
		Pacer:         c.pacer,
		Namespace:     scope.Namespace,
		FieldSelector: scope.FieldSelector,
		LabelSelector: scope.LabelSelector,
		Check:         i.check,
		OnRecovery:    c.reconnected.notify,
		OnFailure:     c.troubled.notify,
		Patient:       c.options.RareIdleWork,
		Shrink:        func(object runtime.Object) runtime.Object { return i.shrink(object) },
	}
	if i.cacheDisabled {
		i.watchedType = &metav1.PartialObjectMetadata{}
		source.Objects = metadata
		source.Check = checkKind[*metav1.PartialObjectMetadata]
	}
	if c.options.Untrusted {
		i.check = checkingUntrusted(scope, i.check)
		source.Check = checkingUntrusted(scope, source.Check)
		source.MaxObjects = maxUntrustedObjects
		source.Stored = i.storedAtMost
	}
	i.source = listwatch.New(source)
	return i, nil
}

// informerRegistry holds a Cluster's informers and their factories.
type informerRegistry struct {
	mu     sync.Mutex
	shared map[informerKey]*sharedInformer
	// factories are by namespace. The key "" is for informers that span the cluster.
	factories map[string]*factory
}

type informerKey struct {
	scope Scope
	// summarize is equal only for the same function with the same captured variables.
	summarize reflect.Value
}

// sharedInformer counts the callers of Watch that have not stopped an informer yet.
type sharedInformer struct {
	informer anyInformer
	users    int
	stop     func()
}

// anyInformer is an Informer of whichever summary type.
type anyInformer interface{ Stop() }

// release stops an informer when its last user has gone.
func (r *informerRegistry) release(key informerKey, informer anyInformer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared := r.shared[key]
	if shared == nil || shared.informer != informer {
		return
	}
	shared.users--
	if shared.users == 0 {
		delete(r.shared, key)
		shared.stop()
	}
}
