package targets

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// clientName is in the user agent of the Directory's own requests.
const clientName = "fleet"

// Directory follows the targets of all shards by the metadata of their Secrets and Clusters.
// Every replica has one, and it holds no credential.
type Directory struct {
	selection Selection
	// secrets has the caches of each of the selection's label selectors.
	secrets []loop.Caches[Facts]
	// clusters is nil unless Cluster API is a source.
	clusters *clusterWatch

	secretReader  metadata.Getter
	clusterReader *ClusterReader

	// mu guards handlers, and makes reading a target and filing it one step.
	mu       sync.Mutex
	handlers []func(cache.ObjectName)
	// byClusterName has the targets that are Present.
	byClusterName loop.Index[string, cache.ObjectName]
}

// NewDirectory registers its watches with home, which must have its cache on.
func NewDirectory(home *cluster.Cluster, selection Selection) (*Directory, error) {
	core, coreErr := corev1client.NewForConfig(home.Config(clientName))
	objects, objectsErr := metadata.NewForConfig(home.Config(clientName))
	if err := errors.Join(coreErr, objectsErr); err != nil {
		return nil, err
	}
	d := &Directory{
		selection:     selection,
		secretReader:  objects.Resource(secretsResource),
		clusterReader: NewClusterReader(core.RESTClient(), objects),
	}
	for _, selector := range selection.labelSelectors() {
		scope := cluster.Scope{Resource: secretsResource, LabelSelector: selector}
		caches, err := loop.WatchEach(home, selection.Namespaces, scope, selection.factsOf)
		if err != nil {
			return nil, err
		}
		d.secrets = append(d.secrets, caches)
	}
	for _, caches := range d.secrets {
		caches.OnChange(d.changed)
	}
	// If home is running already, some Secrets may have arrived before the handler.
	for _, name := range d.Names() {
		d.changed(name)
	}
	if selection.takesClusterAPI() {
		d.clusters = watchClusters(home, selection.Namespaces, d.clusterReader, func(name cache.ObjectName) {
			d.changed(cache.NewObjectName(name.Namespace, name.Name+clusterAPISuffix))
		})
	}
	return d, nil
}

// Selection returns what the Directory was made with.
func (d *Directory) Selection() Selection { return d.selection }

// Owns reports whether a target of that name would belong to this shard.
func (d *Directory) Owns(name cache.ObjectName) bool { return d.selection.Owns(name) }

// Criteria describes what makes a Secret a target. It is the same for all shards.
func (d *Directory) Criteria() string { return d.selection.criteria() }

// OnChange registers a function to be told of each target whose Secret or Facts have changed. It must not block.
func (d *Directory) OnChange(handler func(cache.ObjectName)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.handlers = append(d.handlers, handler)
}

func (d *Directory) changed(name cache.ObjectName) {
	d.mu.Lock()
	if facts := d.cachedSecret(name); facts.Presence == Present {
		d.byClusterName.Set(facts.ClusterName, name)
	} else {
		d.byClusterName.Delete(name)
	}
	handlers := d.handlers
	d.mu.Unlock()
	for _, handler := range handlers {
		handler(name)
	}
}

// Names lists the Secrets that are targets or are mislabelled, in no order.
func (d *Directory) Names() []cache.ObjectName {
	names := sets.New[cache.ObjectName]()
	for _, caches := range d.secrets {
		for _, name := range caches.Names() {
			if facts, _ := caches.Peek(name); facts.Presence == Present || facts.Presence == Mislabelled {
				names.Insert(name)
			}
		}
	}
	return names.UnsortedList()
}

// CountNamed returns how many targets have a Facts.ClusterName.
func (d *Directory) CountNamed(clusterName string) int {
	return d.byClusterName.Count(clusterName)
}

// Get returns what the caches know of a target.
func (d *Directory) Get(name cache.ObjectName) Facts {
	facts := d.cachedSecret(name)
	if !facts.FromClusterAPI {
		return facts
	}
	return facts.withCluster(d.clusters.get(cache.NewObjectName(name.Namespace, facts.ClusterName)))
}

func (d *Directory) cachedSecret(name cache.ObjectName) Facts {
	missing := Gone
	for _, caches := range d.secrets {
		if caches.Of(name.Namespace) == nil {
			return Facts{Presence: Outside}
		}
		// The order matters: a Secret that is missing once the list has arrived is really missing.
		synced := caches.Synced(name.Namespace)
		if facts, knowledge := caches.Peek(name); knowledge == cluster.Known && facts.Presence != Gone {
			return facts
		}
		if !synced {
			missing = Loading
		}
	}
	return Facts{Presence: missing}
}

// Read asks home's API server about a target in one of the fleet's namespaces.
func (d *Directory) Read(ctx context.Context, name cache.ObjectName) (Facts, error) {
	secret, err := d.secretReader.Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if loop.IsGone(err) || (err == nil && secret.DeletionTimestamp != nil) {
		return d.readWithoutSecret(ctx, name)
	}
	if err != nil {
		return Facts{}, fmt.Errorf("reading the target's Secret %s: %w", name, err)
	}
	facts := d.selection.factsOf(secret)
	if !d.selection.matches(secret) || facts.Presence == Gone {
		return Facts{Presence: Unselected}, nil
	}
	if !facts.FromClusterAPI {
		return facts, nil
	}
	ofCluster, err := d.clusterReader.read(ctx, cache.NewObjectName(name.Namespace, facts.ClusterName))
	return facts.withCluster(ofCluster), err
}

// readWithoutSecret tells a target that is gone from a Cluster whose kubeconfig someone has deleted to get a new one.
func (d *Directory) readWithoutSecret(ctx context.Context, name cache.ObjectName) (Facts, error) {
	clusterName, mayHaveCluster := strings.CutSuffix(name.Name, clusterAPISuffix)
	if !mayHaveCluster || d.clusters == nil {
		return Facts{Presence: Gone}, nil
	}
	ofCluster, err := d.clusterReader.read(ctx, cache.NewObjectName(name.Namespace, clusterName))
	if err != nil {
		return Facts{}, err
	}
	if ofCluster.exists() && !ofCluster.deleting {
		return Facts{Presence: Regenerating}, nil
	}
	return Facts{Presence: Gone}, nil
}

// SecretInformers are the watches on the Secrets, for a loop's Config.
func (d *Directory) SecretInformers() (informers []loop.Informer) {
	for _, caches := range d.secrets {
		informers = append(informers, caches.Informers()...)
	}
	return informers
}

// LabelsReady says why the labels of some targets are not being followed, or returns nil.
// A home without Cluster API has no Clusters to follow.
func (d *Directory) LabelsReady() error {
	if d.clusters == nil {
		return nil
	}
	if err := d.clusters.failure(); !errors.Is(err, errNoClusterAPI) {
		return err
	}
	return nil
}
