package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
)

// Object is a pointer to a built-in API type, or *metav1.PartialObjectMetadata
// to watch only the metadata of any resource.
type Object interface {
	metav1.Object
	runtime.Object
}

// Scope is what an informer watches. The server does the filtering.
type Scope struct {
	Resource schema.GroupVersionResource
	// Namespace is empty for all namespaces, and for cluster-scoped resources.
	Namespace     string
	FieldSelector string
	LabelSelector string
}

// Informer keeps a summary of type S for each object in a scope. It keeps no
// whole objects, so that the cache stays small and holds no secret by accident.
type Informer[S any] struct {
	scope Scope
	// reader yields the objects that summarize takes. watched is the same,
	// unless the cache is disabled and it yields metadata.
	reader, watched reader
	summarize       func(runtime.Object) S
	// live is set when the cache is disabled; items then only tell what exists.
	live   bool
	synced chan struct{}

	mu       sync.RWMutex
	items    map[cache.ObjectName]item[S]
	version  string // the newest resourceVersion that the watch has delivered
	handlers []func(cache.ObjectName)
	health   watchHealth
}

type item[S any] struct {
	version string
	summary S
}

// OnChange registers a function to be told the name of each object that is
// added, changed or deleted. It must not block.
func (i *Informer[S]) OnChange(handler func(cache.ObjectName)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.handlers = append(i.handlers, handler)
}

// Synced is closed once the first list has arrived.
func (i *Informer[S]) Synced() <-chan struct{} { return i.synced }

// Ready says why the informer is unsynced or keeps failing, or returns nil.
func (i *Informer[S]) Ready() error {
	i.mu.RLock()
	defer i.mu.RUnlock()
	select {
	case <-i.synced:
		if err := i.health.lasting(); err != nil {
			return fmt.Errorf("the watch on %s keeps failing: %w", i.scope.Resource.Resource, err)
		}
		return nil
	default:
		cause := cmp.Or(i.health.err, errors.New("waiting for the first list"))
		return fmt.Errorf("the cache of %s is not synced: %w", i.scope.Resource.Resource, cause)
	}
}

// Names lists the objects that the informer knows, in no order.
func (i *Informer[S]) Names() []cache.ObjectName {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return slices.AppendSeq(make([]cache.ObjectName, 0, len(i.items)), maps.Keys(i.items))
}

// Has reports whether the informer knows an object. It sends no request.
func (i *Informer[S]) Has(name cache.ObjectName) bool {
	_, found := i.cached(name)
	return found
}

// Get returns an object's summary, read from the server if the cache is
// disabled. A live object may have left the scope's selectors.
func (i *Informer[S]) Get(ctx context.Context, name cache.ObjectName) (summary S, found bool, err error) {
	if !i.live {
		summary, found = i.cached(name)
		return summary, found, nil
	}
	object, err := i.reader.get(ctx, name)
	switch {
	case apierrors.IsNotFound(err):
		return summary, false, nil
	case err != nil:
		return summary, false, err
	}
	return i.summarize(object), true, nil
}

func (i *Informer[S]) cached(name cache.ObjectName) (S, bool) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	item, found := i.items[name]
	return item.summary, found
}

// Wrote tells the informer of the reply to a write. The next sync then does
// not act on the state before it, and its echo on the watch is no change.
func (i *Informer[S]) Wrote(object Object) {
	written := i.shrink(object)
	i.mu.Lock()
	defer i.mu.Unlock()
	// If the watch got there first it knows better: the object may be gone again.
	if order, err := resourceversion.CompareResourceVersion(written.version, i.version); err == nil && order > 0 {
		i.items[written.name] = written.item
	}
}

// shrink reduces an object to what the cache keeps of it.
func (i *Informer[S]) shrink(object Object) *entry[S] {
	e := &entry[S]{name: cache.MetaObjectToName(object), item: item[S]{version: object.GetResourceVersion()}}
	if !i.live {
		e.summary = i.summarize(object)
	}
	return e
}

// apply records one event from the watch.
func (i *Informer[S]) apply(e *entry[S], deleted bool) {
	i.mu.Lock()
	changed := deleted || i.items[e.name].version != e.version
	if deleted {
		delete(i.items, e.name)
	} else {
		i.items[e.name] = e.item
	}
	i.version = e.version
	handlers := i.handlers
	i.mu.Unlock()
	if changed {
		notify(handlers, e.name)
	}
}

// replace records a whole list, and tells of each difference from the last state.
func (i *Informer[S]) replace(items map[cache.ObjectName]item[S], version string) {
	i.mu.Lock()
	var changed []cache.ObjectName
	for name := range i.items {
		if _, kept := items[name]; !kept {
			changed = append(changed, name)
		}
	}
	// After etcd is restored, a resourceVersion can come to mean something else.
	order, err := resourceversion.CompareResourceVersion(version, i.version)
	rewound := err == nil && order < 0
	for name, item := range items {
		if rewound || i.items[name].version != item.version {
			changed = append(changed, name)
		}
	}
	i.items, i.version = items, version
	handlers := i.handlers
	select {
	case <-i.synced:
	default:
		close(i.synced)
	}
	i.mu.Unlock()
	for _, name := range changed {
		notify(handlers, name)
	}
}

func notify(handlers []func(cache.ObjectName), name cache.ObjectName) {
	for _, handler := range handlers {
		handler(name)
	}
}
