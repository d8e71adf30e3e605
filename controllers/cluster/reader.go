package cluster

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// reader reads one resource, as whole objects or as metadata.
type reader interface {
	get(ctx context.Context, name cache.ObjectName) (runtime.Object, error)
	list(ctx context.Context, namespace string, options metav1.ListOptions) (runtime.Object, error)
	watch(ctx context.Context, namespace string, options metav1.ListOptions) (watch.Interface, error)
}

type typedReader struct {
	client   rest.Interface
	resource string
}

func newTypedReader(config *rest.Config, resource schema.GroupVersionResource) (reader, error) {
	config = rest.CopyConfig(config)
	config.GroupVersion = new(resource.GroupVersion())
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	config.APIPath = "/apis"
	if resource.Group == "" {
		config.APIPath = "/api"
	}
	client, err := rest.RESTClientFor(config)
	return typedReader{client: client, resource: resource.Resource}, err
}

func (r typedReader) request(namespace string) *rest.Request {
	return r.client.Get().NamespaceIfScoped(namespace, namespace != "").Resource(r.resource)
}

func (r typedReader) get(ctx context.Context, name cache.ObjectName) (runtime.Object, error) {
	return r.request(name.Namespace).Name(name.Name).Do(ctx).Get()
}

func (r typedReader) list(ctx context.Context, namespace string, options metav1.ListOptions) (runtime.Object, error) {
	return r.request(namespace).VersionedParams(&options, scheme.ParameterCodec).Do(ctx).Get()
}

func (r typedReader) watch(ctx context.Context, namespace string, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return r.request(namespace).VersionedParams(&options, scheme.ParameterCodec).Watch(ctx)
}

type metadataReader struct{ client metadata.Getter }

func (r metadataReader) get(ctx context.Context, name cache.ObjectName) (runtime.Object, error) {
	return r.client.Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
}

func (r metadataReader) list(ctx context.Context, namespace string, options metav1.ListOptions) (runtime.Object, error) {
	return r.client.Namespace(namespace).List(ctx, options)
}

func (r metadataReader) watch(ctx context.Context, namespace string, options metav1.ListOptions) (watch.Interface, error) {
	return r.client.Namespace(namespace).Watch(ctx, options)
}
