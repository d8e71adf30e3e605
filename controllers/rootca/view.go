package rootca

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/loop"
)

var errNamespaceGone = errors.New("the namespace is terminating or deleted")

// view is what the publisher reads of namespaces and their ConfigMaps.
type view struct {
	client     corev1client.ConfigMapsGetter
	summarizer summarizer
	configMaps *cluster.Informer[*configMapSummary]
	// only is the one namespace in scope, or empty if all are.
	only string
	// namespaces is nil if only is set, since watching namespaces takes a cluster-wide permission.
	namespaces *cluster.Informer[namespaceSummary]
}

type namespaceSummary struct{ terminating bool }

func summarizeNamespace(namespace *metav1.PartialObjectMetadata) namespaceSummary {
	return namespaceSummary{terminating: namespace.DeletionTimestamp != nil}
}

func newView(c *cluster.Cluster, client corev1client.ConfigMapsGetter) (v *view, err error) {
	v = &view{client: client, only: c.Namespace()}
	v.summarizer.protected = v.protectedNamespaces()
	v.configMaps, err = cluster.Watch(c, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace:     v.only,
		FieldSelector: "metadata.name=" + bundle.ConfigMapName,
	}, v.summarizer.summarize)
	if err != nil || v.only != "" {
		return v, err
	}
	scope := cluster.Scope{Resource: corev1.SchemeGroupVersion.WithResource("namespaces")}
	v.namespaces, err = cluster.Watch(c, scope, summarizeNamespace)
	return v, err
}

func (v *view) informers() []loop.Informer {
	if v.namespaces == nil {
		return []loop.Informer{v.configMaps}
	}
	return []loop.Informer{v.configMaps, v.namespaces}
}

// onChange registers one handler for changes to a namespace, and another for changes to a namespace's ConfigMap.
func (v *view) onChange(ofNamespace, ofConfigMap func(namespace string)) {
	v.configMaps.OnChange(func(name cache.ObjectName) { ofConfigMap(name.Namespace) })
	if v.namespaces != nil {
		v.namespaces.OnChange(func(name cache.ObjectName) { ofNamespace(name.Name) })
	}
}

// namespaceNames returns the namespaces in scope, sorted.
func (v *view) namespaceNames() []string {
	if v.namespaces == nil {
		return []string{v.only}
	}
	var names []string
	for _, name := range v.namespaces.Names() {
		names = append(names, name.Name)
	}
	slices.Sort(names)
	return names
}

// protectedNamespaces returns the namespaces whose bundle can be trusted, because tenants cannot edit them.
// If only one namespace is in scope, it returns that namespace.
func (v *view) protectedNamespaces() []string {
	if v.only != "" {
		return []string{v.only}
	}
	return []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
}

// lacksConfigMap reports whether a namespace's ConfigMap is missing. It sends no request.
func (v *view) lacksConfigMap(namespace string) bool {
	return !v.configMaps.Has(configMapIn(namespace))
}

// referenceIn names a namespace's ConfigMap in an Event. It sends no request.
func (v *view) referenceIn(namespace string) corev1.ObjectReference {
	current, _ := v.configMaps.Peek(configMapIn(namespace))
	return referenceTo(namespace, current)
}

func (v *view) isActive(ctx context.Context, namespace string) (bool, error) {
	name := cache.ObjectName{Name: namespace}
	if v.namespaces == nil || !v.namespaces.Has(name) {
		return namespace == v.only, nil
	}
	summary, found, err := v.namespaces.Get(ctx, name)
	return found && !summary.terminating, loop.ClassifyRead(err)
}

// read returns the summary of a namespace's ConfigMap, or nil if the ConfigMap is missing.
func (v *view) read(ctx context.Context, namespace string) (*configMapSummary, error) {
	current, _, err := v.configMaps.Get(ctx, configMapIn(namespace))
	return current, loop.ClassifyRead(err)
}

// readActive is like read, but returns errNamespaceGone if the namespace is terminating or deleted.
func (v *view) readActive(ctx context.Context, namespace string) (*configMapSummary, error) {
	// The ConfigMap comes first: it may be gone because its namespace is going.
	current, readErr := v.read(ctx, namespace)
	active, err := v.isActive(ctx, namespace)
	switch {
	case err != nil:
		return nil, err
	case !active:
		return nil, errNamespaceGone
	}
	return current, readErr
}

// readLive is like read, but asks the server in place of the cache, and also returns the bundle's text.
func (v *view) readLive(ctx context.Context, namespace string) (current *configMapSummary, content string, err error) {
	configMap, err := v.client.ConfigMaps(namespace).Get(ctx, bundle.ConfigMapName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", loop.ClassifyRead(err)
	}
	return v.summarizer.summarize(configMap), configMap.Data[bundle.ConfigMapKey], nil
}

// allHave returns the first active namespace if all active namespaces have b, and otherwise "".
func (v *view) allHave(ctx context.Context, b *bundle.Bundle) (first string, err error) {
	for _, namespace := range v.namespaceNames() {
		current, err := v.readActive(ctx, namespace)
		if errors.Is(err, errNamespaceGone) {
			continue
		}
		if err != nil || !current.hasBundle(b) {
			return "", err
		}
		first = cmp.Or(first, namespace)
	}
	return first, nil
}

// otherBundleIn returns a protected namespace's bundle as clients read it, or nil if it equals wanted.
func (v *view) otherBundleIn(ctx context.Context, namespace string, wanted *bundle.Bundle) (*bundle.Bundle, error) {
	if current, err := v.read(ctx, namespace); err != nil || current == nil || current.hasBundle(wanted) {
		return nil, err
	}
	live, _, err := v.readLive(ctx, namespace)
	if live == nil {
		return nil, err
	}
	return live.traits().parsed, nil
}

// publishedBundle returns the bundle of the first protected namespace that has one, or nil.
func (v *view) publishedBundle(ctx context.Context) *bundle.Bundle {
	for _, namespace := range v.protectedNamespaces() {
		if v.lacksConfigMap(namespace) {
			continue
		}
		if current, _ := v.read(ctx, namespace); current != nil && current.traits().parsed != nil {
			return current.traits().parsed
		}
	}
	return nil
}

func configMapIn(namespace string) cache.ObjectName {
	return cache.NewObjectName(namespace, bundle.ConfigMapName)
}
