package listwatch

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/decodelimit"
)

// Reader reads one resource, as whole objects or as metadata.
type Reader struct {
	// watcher is client with a limit on what is decoded. The transport has that for all but watches.
	client, watcher rest.Interface
	resource        string
	metadataOnly    bool
}

// NewReader returns a Reader. Only metadata can be read of a type that is not built in.
func NewReader(
	config *rest.Config, resource schema.GroupVersionResource, metadataOnly bool, policy decodelimit.Policy,
) (Reader, error) {
	config = metadata.ConfigFor(config)
	if !metadataOnly {
		config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	}
	config.GroupVersion, config.APIPath = new(resource.GroupVersion()), "/apis"
	if resource.Group == "" {
		config.APIPath = "/api"
	}
	client, clientErr := rest.RESTClientFor(config)
	config.NegotiatedSerializer = policy.Serializer(config.NegotiatedSerializer)
	watcher, watcherErr := rest.RESTClientFor(config)
	reader := Reader{client: client, watcher: watcher, resource: resource.Resource, metadataOnly: metadataOnly}
	return reader, errors.Join(clientErr, watcherErr)
}

func (r Reader) request(namespace, metadataKind string) *rest.Request {
	request := r.client.Get().NamespaceIfScoped(namespace, namespace != "").Resource(r.resource)
	if r.metadataOnly {
		as := ";as=" + metadataKind + ";g=meta.k8s.io;v=v1"
		request.SetHeader("Accept", runtime.ContentTypeProtobuf+as+","+runtime.ContentTypeJSON+as)
	}
	return request
}

// Get reads one object.
func (r Reader) Get(ctx context.Context, name cache.ObjectName) (runtime.Object, error) {
	return r.request(name.Namespace, "PartialObjectMetadata").Name(name.Name).Do(ctx).Get()
}

// collection begins a list or a watch. client-go's retries are off, since they would hide a failure.
func (r Reader) collection(namespace, metadataKind string, options metav1.ListOptions) *rest.Request {
	return r.request(namespace, metadataKind).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		MaxRetries(0)
}

func (r Reader) list(ctx context.Context, namespace string, options metav1.ListOptions) (runtime.Object, error) {
	return r.collection(namespace, "PartialObjectMetadataList", options).Do(ctx).Get()
}

func (r Reader) watch(ctx context.Context, namespace string, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	r.client = r.watcher
	return r.collection(namespace, "PartialObjectMetadata", options).Watch(ctx)
}
