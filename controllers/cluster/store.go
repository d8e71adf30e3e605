package cluster

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// store adapts a round to the reflector's untyped interface.
type store[S any] struct{ *round[S] }

func (s store[S]) Add(object any) error    { return s.Update(object) }
func (s store[S]) Update(object any) error { s.informer.apply(s.entry(object), false); return nil }
func (s store[S]) Delete(object any) error { s.informer.apply(s.entry(object), true); return nil }
func (s store[S]) Resync() error           { return nil }

func (s store[S]) Replace(objects []any, version string) error {
	items := make(map[cache.ObjectName]item[S], len(objects))
	for _, object := range objects {
		e := s.entry(object)
		items[e.name] = e.item
	}
	if s.streaming {
		s.observe(nil)
	}
	s.informer.replace(items, version)
	return nil
}

// Transformer shrinks a streamed list as it arrives.
func (s store[S]) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.entry(object), nil }
}

func (s store[S]) entry(object any) *entry[S] {
	if shrunk, ok := object.(*entry[S]); ok {
		return shrunk
	}
	return s.informer.shrink(object.(Object))
}

// entry is an item with its name, in a form that a reflector can carry.
type entry[S any] struct {
	name cache.ObjectName
	item[S]
}

func (e *entry[S]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *entry[S]) DeepCopyObject() runtime.Object   { return new(*e) }

func (e *entry[S]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.name.Namespace, Name: e.name.Name, ResourceVersion: e.version}
}
