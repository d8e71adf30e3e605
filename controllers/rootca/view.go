package rootca

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// view is what the publisher knows of namespaces and their ConfigMaps.
type view struct {
	configMaps *cluster.Informer[*published]
	// Either only is set, or namespaces: watching those takes a cluster-wide permission.
	only       string
	namespaces *cluster.Informer[terminating]
}

type terminating bool

func newView(c *cluster.Cluster) (*view, error) {
	v := &view{only: c.Namespace()}
	var err error
	v.configMaps, err = cluster.Watch(c, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace:     v.only,
		FieldSelector: "metadata.name=" + bundle.ConfigMapName,
	}, new(summarizer).summarize)
	if err != nil || v.only != "" {
		return v, err
	}
	v.namespaces, err = cluster.Watch(c, cluster.Scope{Resource: corev1.SchemeGroupVersion.WithResource("namespaces")},
		func(namespace *metav1.PartialObjectMetadata) terminating { return namespace.DeletionTimestamp != nil })
	return v, err
}

func (v *view) informers() []loop.Informer {
	if v.namespaces == nil {
		return []loop.Informer{v.configMaps}
	}
	return []loop.Informer{v.configMaps, v.namespaces}
}

// onChange tells handler of each namespace that has changed, or whose ConfigMap has.
func (v *view) onChange(handler func(namespace string)) {
	v.configMaps.OnChange(func(name cache.ObjectName) { handler(name.Namespace) })
	if v.namespaces != nil {
		v.namespaces.OnChange(func(name cache.ObjectName) { handler(name.Name) })
	}
}

func (v *view) namespaceNames() []string {
	if v.namespaces == nil {
		return []string{v.only}
	}
	var names []string
	for _, name := range v.namespaces.Names() {
		names = append(names, name.Name)
	}
	return names
}

// lacksConfigMap sends no request.
func (v *view) lacksConfigMap(namespace string) bool {
	return !v.configMaps.Has(configMapIn(namespace))
}

// look returns whether a namespace is active, and its ConfigMap if it has one.
func (v *view) look(ctx context.Context, namespace string) (active bool, current *published, err error) {
	// The ConfigMap comes first: it may be gone because its namespace is going.
	if current, err = v.published(ctx, namespace); err != nil || v.namespaces == nil {
		return namespace == v.only, current, err
	}
	going, found, err := v.namespaces.Get(ctx, cache.ObjectName{Name: namespace})
	return found && !bool(going), current, err
}

// published returns nil for a ConfigMap that is missing.
func (v *view) published(ctx context.Context, namespace string) (*published, error) {
	current, _, err := v.configMaps.Get(ctx, configMapIn(namespace))
	return current, err
}

func configMapIn(namespace string) cache.ObjectName {
	return cache.NewObjectName(namespace, bundle.ConfigMapName)
}
