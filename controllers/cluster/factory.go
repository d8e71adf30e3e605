package cluster

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// factory holds, starts and stops the informers of one namespace.
//
// client-go's factory keeps one informer for each Go type, for ever. The type of an Informer[S] is *entry[S].
type factory struct {
	informers.SharedInformerFactory
	types sets.Set[reflect.Type]
}

// factoryFor returns a namespace's factory, and creates it at first use. The caller holds the registry's lock.
func (c *Cluster) factoryFor(namespace string) *factory {
	if f, found := c.informers.factories[namespace]; found {
		return f
	}
	// The factory needs no client, since each informer brings its own lists and watches.
	stock := informers.NewSharedInformerFactoryWithOptions(nil, 0, informers.WithNamespace(namespace))
	f := &factory{SharedInformerFactory: stock, types: sets.New[reflect.Type]()}
	c.informers.factories[namespace] = f
	c.Go(func(ctx context.Context) {
		<-ctx.Done()
		f.Shutdown()
	})
	return f
}

// start gives the informer its store, and has it run until the Cluster stops or wanted ends.
// The caller holds the registry's lock.
func (i *Informer[S]) start(wanted context.Context, c *Cluster, scope Scope) error {
	life := lifetime{subject: i.subject, wanted: wanted}
	if scope.Light || c.options.LightInformers {
		c.Go(life.bound(i.newLightInformer()))
		return nil
	}

	informer, err := i.newSharedIndexInformer()
	if err != nil {
		return err
	}
	run := life.bound(informer.RunWithContext)
	f, summaryType := c.factoryFor(scope.Namespace), reflect.TypeFor[*entry[S]]()
	// A second informer with the same summary type has no place in the factory, and runs beside it.
	if f.types.Has(summaryType) {
		c.Go(run)
		return nil
	}
	f.types.Insert(summaryType)
	f.InformerFor(&entry[S]{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return stoppableInformer{SharedIndexInformer: informer, run: run}
	})
	c.Go(f.StartWithContext)
	return nil
}

func (i *Informer[S]) newSharedIndexInformer() (cache.SharedIndexInformer, error) {
	informer := cache.NewSharedIndexInformer(i.source.ListerWatcher(), i.watchedType, 0, nil)
	if err := informer.SetTransform(i.transform); err != nil {
		return nil, err
	}
	registration, err := informer.AddEventHandler(i.eventHandler())
	if err != nil {
		return nil, err
	}
	i.store = informer.GetStore()
	i.synced = registration.HasSyncedChecker().Done()
	return informer, nil
}

// transform implements cache.TransformFunc.
func (i *Informer[S]) transform(object any) (any, error) {
	return i.shrink(object.(runtime.Object)), nil
}

// lifetime lets one informer stop before its Cluster does.
type lifetime struct {
	subject string
	wanted  context.Context
}

// bound returns run with a context that also ends with wanted, and whose log lines name the resource.
func (l lifetime) bound(run func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("resource", l.subject))
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopFollowing := context.AfterFunc(l.wanted, cancel)
		defer stopFollowing()
		run(ctx)
	}
}

// stoppableInformer has a factory run an informer within its lifetime. A factory itself stops only as a whole.
type stoppableInformer struct {
	cache.SharedIndexInformer
	run func(context.Context)
}

// RunWithContext implements cache.SharedInformer.
func (s stoppableInformer) RunWithContext(ctx context.Context) { s.run(ctx) }
