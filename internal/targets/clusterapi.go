package targets

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/loop"
)

// These names are Cluster API's.
const (
	clusterAPIGroup = "cluster.x-k8s.io"
	// clusterAPILabel is on every Secret of a cluster, including those that hold its CA keys.
	clusterAPILabel = clusterAPIGroup + "/cluster-name"
	// clusterAPIPause pauses a Cluster with any value, even "false".
	clusterAPIPause = clusterAPIGroup + "/paused"
	// clusterAPISuffix follows the Cluster's name in the name of its kubeconfig's Secret.
	clusterAPISuffix = "-kubeconfig"
)

var errNoClusterAPI = errors.New("home does not serve the API group " + clusterAPIGroup +
	": install Cluster API, or take cluster-api out of --fleet-source")

// clusterFacts are all that is kept of a Cluster. The zero value stands for a Cluster that does not exist.
type clusterFacts struct {
	paused, deleting bool
	labels           labels.Set
	labelsState      LabelsState
}

func clusterFactsOf(cluster *metav1.PartialObjectMetadata) (facts clusterFacts) {
	_, facts.paused = cluster.Annotations[clusterAPIPause]
	facts.deleting = cluster.DeletionTimestamp != nil
	facts.labels, facts.labelsState = labelsOf(cluster)
	return facts
}

func (c clusterFacts) exists() bool { return c.labelsState != LabelsMissing }

func (c clusterFacts) equal(other clusterFacts) bool {
	return c.paused == other.paused && c.deleting == other.deleting &&
		c.labelsState == other.labelsState && maps.Equal(c.labels, other.labels)
}

// ClusterReader reads the metadata of Cluster API's Clusters from home's API server, in any version of their API.
type ClusterReader struct {
	discovery rest.Interface
	metadata  metadata.Interface
	// resource is nil until discover has succeeded.
	resource atomic.Pointer[schema.GroupVersionResource]
}

// NewClusterReader takes two clients of home. discovery may be the client of any API group.
func NewClusterReader(discovery rest.Interface, metadata metadata.Interface) *ClusterReader {
	return &ClusterReader{discovery: discovery, metadata: metadata}
}

// discover asks which version of the Clusters home prefers. Its error is errNoClusterAPI if home has none.
func (r *ClusterReader) discover(ctx context.Context) (schema.GroupVersionResource, error) {
	request := r.discovery.Get().AbsPath("/apis", clusterAPIGroup).SetHeader("Accept", runtime.ContentTypeJSON)
	reply, err := request.DoRaw(ctx)
	var group metav1.APIGroup
	if err == nil {
		err = json.Unmarshal(reply, &group)
	}
	switch {
	case apierrors.IsNotFound(err):
		return schema.GroupVersionResource{}, errNoClusterAPI
	case err != nil:
		return schema.GroupVersionResource{}, fmt.Errorf("asking for the versions of %s: %w", clusterAPIGroup, err)
	}
	resource := schema.GroupVersionResource{
		Group: clusterAPIGroup, Version: group.PreferredVersion.Version, Resource: "clusters",
	}
	r.resource.Store(&resource)
	return resource, nil
}

// read returns the zero facts for a Cluster that does not exist, which is so of all if Cluster API is not installed.
func (r *ClusterReader) read(ctx context.Context, name cache.ObjectName) (clusterFacts, error) {
	resource := r.resource.Load()
	if resource == nil {
		discovered, err := r.discover(ctx)
		if errors.Is(err, errNoClusterAPI) {
			return clusterFacts{}, nil
		}
		if err != nil {
			return clusterFacts{}, err
		}
		resource = &discovered
	}
	clusters := r.metadata.Resource(*resource).Namespace(name.Namespace)
	cluster, err := clusters.Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case loop.IsGone(err):
		return clusterFacts{}, nil
	case err != nil:
		r.resource.Store(nil) // An upgrade of Cluster API may have removed the version.
		return clusterFacts{}, fmt.Errorf("reading the Cluster %s: %w", name, err)
	}
	return clusterFactsOf(cluster), nil
}

// Pauses reports whether the target of a Secret is paused by its Cluster. A Cluster that cannot be read pauses nothing.
func (r *ClusterReader) Pauses(ctx context.Context, selection Selection, secret metav1.Object) bool {
	name := selection.clusterOf(secret)
	if name == "" {
		return false
	}
	cluster, err := r.read(ctx, cache.NewObjectName(secret.GetNamespace(), name))
	return err == nil && cluster.paused
}
