package cluster

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

var noMeta metav1.ObjectMeta

// entry is what an informer's store holds in place of an object.
type entry[S any] struct {
	// ObjectMeta is always noMeta. It makes an entry a metav1.Object, with no allocation for each use.
	*metav1.ObjectMeta
	// key is namespace/name, and shares its bytes with the store's key.
	key     string
	version string
	summary S
}

func (e *entry[S]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *entry[S]) DeepCopyObject() runtime.Object   { return new(*e) }

// GetName returns the whole key. client-go uses it as the key, since the entry shows no namespace.
func (e *entry[S]) GetName() string            { return e.key }
func (e *entry[S]) GetResourceVersion() string { return e.version }

func nameOf(key string) cache.ObjectName {
	if namespace, name, namespaced := strings.Cut(key, "/"); namespaced {
		return cache.NewObjectName(namespace, name)
	}
	return cache.ObjectName{Name: key}
}

// shrink reduces an object to the entry that the store keeps. The object's kind must have been checked.
// An entry is returned as it is, since client-go may transform an object twice.
func (i *Informer[S]) shrink(object runtime.Object) *entry[S] {
	if shrunk, ok := object.(*entry[S]); ok {
		return shrunk
	}
	metadata := object.(metav1.Object)
	key, version := cache.MetaObjectToName(metadata).String(), metadata.GetResourceVersion()
	if recorded := i.recordedWrite(key, version); recorded != nil {
		return recorded
	}
	e := &entry[S]{ObjectMeta: &noMeta, key: key, version: version}
	if !i.cacheDisabled {
		e.summary = i.summarize(object)
	}
	return e
}

func checkKind[O Object](object runtime.Object) error {
	if wanted, ok := object.(O); !ok {
		return fmt.Errorf("got a %T where the summary function takes a %T: correct the scope's resource",
			object, wanted)
	}
	return nil
}
