package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster/internal/listwatch"
)

// ErrFirstList is in the error of Ready while the first list is on its way, and has not failed.
var ErrFirstList = errors.New("waiting for the first list")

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
	// Light saves memory for callers that need hundreds of informers. The informer then
	// has no buffer of notifications, and is in no factory. BenchmarkInformerMemory measures the saving.
	Light bool
}

func (s Scope) describe() string {
	if s.Namespace == "" {
		return s.Resource.Resource
	}
	return s.Resource.Resource + " in " + s.Namespace
}

// Informer is the typed view of a SharedIndexInformer that keeps a summary of
// type S in place of each object, so that the cache stays small and holds no
// secret by accident.
type Informer[S any] struct {
	subject string
	// watchedType is an empty object of the type that lists and watches deliver.
	watchedType runtime.Object
	source      *listwatch.ListWatch
	store       cache.Store
	synced      <-chan struct{}
	release     func()
	check       func(runtime.Object) error
	summarize   func(runtime.Object) S
	// With cacheDisabled the store has names but no summaries, and Get asks the server through reader.
	cacheDisabled bool
	reader        listwatch.Reader
	// added is an upper bound on the size of the store. The exact size would take a copy of all its keys.
	added atomic.Int64

	mu       sync.RWMutex
	handlers []func(cache.ObjectName)
	writes   map[string]*write[S]
}

// OnChange registers a function to be told the name of each object that is
// added, changed or deleted from now on. It must not block.
func (i *Informer[S]) OnChange(handler func(cache.ObjectName)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.handlers = append(i.handlers, handler)
}

// Stop gives up the share that one call of Watch took.
func (i *Informer[S]) Stop() { i.release() }

// Synced is closed once the first list has arrived.
func (i *Informer[S]) Synced() <-chan struct{} { return i.synced }

// Ready says why the informer is unsynced or keeps failing, or returns nil.
func (i *Informer[S]) Ready() error {
	select {
	case <-i.synced:
		if err := i.source.Failing(); err != nil {
			return fmt.Errorf("the watch on %s keeps failing: %w", i.subject, err)
		}
		return nil
	default:
		cause := cmp.Or(i.source.Cause(), ErrFirstList)
		return fmt.Errorf("the cache of %s is not synced: %w", i.subject, cause)
	}
}

// Names lists the objects that the informer knows, in no order.
func (i *Informer[S]) Names() []cache.ObjectName {
	i.mu.RLock()
	defer i.mu.RUnlock()
	stored := i.store.ListKeys()
	names := make([]cache.ObjectName, 0, len(stored)+len(i.writes))
	for _, key := range stored {
		if i.writes[key] == nil {
			names = append(names, nameOf(key))
		}
	}
	for key := range i.writes {
		if i.lookup(key) != nil {
			names = append(names, nameOf(key))
		}
	}
	return names
}

// Has reports whether the informer knows an object. It sends no request.
func (i *Informer[S]) Has(name cache.ObjectName) bool { return i.cached(name) != nil }

// Knowledge is how much an informer's cache knows of one object.
type Knowledge int

const (
	// Absent means that the cache has no such object.
	Absent Knowledge = iota
	// Unknown means that the object exists, but the cache is disabled and has no summary. Get can read it.
	Unknown
	// Known means that the cache has the object's summary.
	Known
)

// Peek looks an object up in the cache, and sends no request. The summary is zero unless it is Known.
func (i *Informer[S]) Peek(name cache.ObjectName) (summary S, knowledge Knowledge) {
	switch e := i.cached(name); {
	case e == nil:
		return summary, Absent
	case i.cacheDisabled:
		return summary, Unknown
	default:
		return e.summary, Known
	}
}

// Cached is Get without a request. With the cache disabled, its summary is always zero.
//
// Deprecated: Use Peek, which tells that zero from a real summary.
func (i *Informer[S]) Cached(name cache.ObjectName) (summary S, found bool) {
	summary, knowledge := i.Peek(name)
	return summary, knowledge != Absent
}

// Get returns an object's summary, read from the server if the cache is
// disabled. A live object may have left the scope's selectors.
func (i *Informer[S]) Get(ctx context.Context, name cache.ObjectName) (summary S, found bool, err error) {
	if !i.cacheDisabled {
		summary, knowledge := i.Peek(name)
		return summary, knowledge == Known, nil
	}
	object, err := i.reader.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return summary, false, nil
	}
	if err == nil {
		err = i.check(object)
	}
	if err != nil {
		return summary, false, err
	}
	return i.summarize(object), true, nil
}

func (i *Informer[S]) cached(name cache.ObjectName) *entry[S] {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.lookup(name.String())
}

// lookup returns an object's entry, or nil. A write that the store has not seen yet comes first. The caller holds mu.
func (i *Informer[S]) lookup(key string) *entry[S] {
	if w := i.writes[key]; w != nil && i.aheadOfStore(w.entry) {
		return w.entry
	}
	object, _, _ := i.store.GetByKey(key)
	stored, _ := object.(*entry[S])
	return stored
}

func (i *Informer[S]) eventHandler() cache.ResourceEventHandler {
	changed := func(object any) {
		if e := object.(*entry[S]); !i.takeEcho(e) {
			i.notify(e.key)
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) {
			i.added.Add(1)
			changed(object)
		},
		UpdateFunc: func(before, after any) {
			// A new list repeats every object, and after an etcd restore a version can have other content.
			old, current := before.(*entry[S]), after.(*entry[S])
			if old.version != current.version || !reflect.DeepEqual(old.summary, current.summary) {
				changed(after)
			}
		},
		DeleteFunc: func(object any) {
			if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
				i.notify(key)
			}
		},
	}
}

func (i *Informer[S]) notify(key string) {
	i.mu.RLock()
	handlers := i.handlers
	i.mu.RUnlock()
	for _, handler := range handlers {
		handler(nameOf(key))
	}
}
