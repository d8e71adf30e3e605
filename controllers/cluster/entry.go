package cluster

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// entry is what an informer's store holds in place of an object.
type entry[S any] struct {
	// key is namespace/name, and shares its bytes with the store's key.
	key     string
	version string
	summary S
}

func (e *entry[S]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *entry[S]) DeepCopyObject() runtime.Object   { return new(*e) }

// GetObjectMeta is how client-go finds an entry's key and resourceVersion. With no namespace, the name is the key.
func (e *entry[S]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: e.key, ResourceVersion: e.version}
}

func nameOf(key string) cache.ObjectName {
	if namespace, name, namespaced := strings.Cut(key, "/"); namespaced {
		return cache.NewObjectName(namespace, name)
	}
	return cache.ObjectName{Name: key}
}

// shrink is the transform. It takes an object whose kind has been checked, or its own result.
func (i *Informer[S]) shrink(object runtime.Object) *entry[S] {
	if shrunk, ok := object.(*entry[S]); ok {
		return shrunk
	}
	metadata := object.(metav1.Object)
	key, version := cache.MetaObjectToName(metadata).String(), metadata.GetResourceVersion()
	if recorded := i.recordedWrite(key, version); recorded != nil {
		return recorded
	}
	e := &entry[S]{key: key, version: version}
	if !i.live {
		e.summary = i.summarize(object)
	}
	return e
}

func checkKind[O Object](object runtime.Object) error {
	if wanted, ok := object.(O); !ok {
		return fmt.Errorf("got a %T where the summary function takes a %T: correct the scope's resource", object, wanted)
	}
	return nil
}
