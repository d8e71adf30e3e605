package cluster

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// newLightInformer has a reflector write straight to the store. client-go's own informers put a
// queue in between, whose two goroutines take a fifth of a watch's memory, and our handlers never block.
func (i *Informer[S]) newLightInformer() (run func(context.Context)) {
	synced := make(chan struct{})
	i.store = cache.NewStore(cache.MetaNamespaceKeyFunc)
	i.synced = synced
	store := &lightStore[S]{informer: i, handler: i.eventHandler(), markSynced: sync.OnceFunc(func() { close(synced) })}
	return func(ctx context.Context) {
		options := cache.ReflectorOptions{Name: i.subject, Logger: new(klog.FromContext(ctx))}
		cache.NewReflectorWithOptions(i.source.ListerWatcher(), i.watchedType, store, options).RunWithContext(ctx)
	}
}

// lightStore implements cache.TransformingStore. Only its reflector's goroutine calls it.
type lightStore[S any] struct {
	informer   *Informer[S]
	handler    cache.ResourceEventHandler
	markSynced func()
}

func (s *lightStore[S]) Transformer() cache.TransformFunc { return s.informer.transform }

func (s *lightStore[S]) Add(object any) error { return s.Update(object) }

func (s *lightStore[S]) Update(object any) error {
	e := s.informer.shrink(object.(runtime.Object))
	before := s.stored(e.key)
	if err := s.informer.store.Update(e); err != nil {
		return err
	}
	s.announce(before, e)
	return nil
}

func (s *lightStore[S]) Delete(object any) error {
	e := s.informer.shrink(object.(runtime.Object))
	if err := s.informer.store.Delete(e); err != nil {
		return err
	}
	s.handler.OnDelete(e)
	return nil
}

// Replace takes a whole list, and announces what differs from the store's former content.
func (s *lightStore[S]) Replace(objects []any, version string) error {
	former := map[string]*entry[S]{}
	for _, object := range s.informer.store.List() {
		e := object.(*entry[S])
		former[e.key] = e
	}
	for n, object := range objects {
		objects[n] = s.informer.shrink(object.(runtime.Object))
	}
	if err := s.informer.store.Replace(objects, version); err != nil {
		return err
	}
	for _, object := range objects {
		e := object.(*entry[S])
		s.announce(former[e.key], e)
		delete(former, e.key)
	}
	for _, gone := range former {
		s.handler.OnDelete(gone)
	}
	s.markSynced()
	return nil
}

// Bookmark implements cache.ReflectorBookmarkStore, so that the store knows how far the watch has come.
func (s *lightStore[S]) Bookmark(version string) error {
	s.informer.store.Bookmark(version)
	return nil
}

// Resync does nothing, since the loops have their own.
func (s *lightStore[S]) Resync() error { return nil }

func (s *lightStore[S]) stored(key string) *entry[S] {
	object, _, _ := s.informer.store.GetByKey(key)
	e, _ := object.(*entry[S])
	return e
}

// announce takes a nil before for an object that is new.
func (s *lightStore[S]) announce(before, after *entry[S]) {
	if before == nil {
		s.handler.OnAdd(after, false)
	} else {
		s.handler.OnUpdate(before, after)
	}
}
