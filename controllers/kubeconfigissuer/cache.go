package kubeconfigissuer

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// requestCache is what the issuer knows of home: the requests, and home's identity.
type requestCache struct {
	config  RequestsConfig
	secrets loop.Caches[request]
	// system has the UID of home's namespace kube-system.
	system *cluster.Informer[types.UID]

	// indexing makes reading a request and filing it one step.
	indexing sync.Mutex
	// byTarget has the valid requests.
	byTarget loop.Index[string, cache.ObjectName]
}

func newRequestCache(home *cluster.Cluster, config RequestsConfig) (c *requestCache, err error) {
	c = &requestCache{config: config}
	requests := cluster.Scope{Resource: resource("secrets"), LabelSelector: issued.RequestLabel}
	if c.secrets, err = loop.WatchEach(home, config.Namespaces, requests, config.summarize); err != nil {
		return nil, err
	}
	system := cluster.Scope{Resource: resource("namespaces"), FieldSelector: "metadata.name=" + metav1.NamespaceSystem}
	c.system, err = cluster.Watch(home, system, (*metav1.PartialObjectMetadata).GetUID)
	return c, err
}

// onChange keeps the index current, and tells handler of each request that changes, with
// the targets that the request was or now is for. Call it once.
func (c *requestCache) onChange(handler func(name cache.ObjectName, affectedTargets []string)) {
	c.secrets.OnChange(func(name cache.ObjectName) { handler(name, c.index(name)) })
	// On a Cluster that is running already, some requests may have arrived before the handler.
	for _, name := range c.secrets.Names() {
		c.index(name)
	}
}

// index files a request under its present target, and returns that and any former target.
func (c *requestCache) index(name cache.ObjectName) (affectedTargets []string) {
	c.indexing.Lock()
	defer c.indexing.Unlock()
	if former, found := c.byTarget.KeyOf(name); found {
		affectedTargets = append(affectedTargets, former)
	}
	asked := c.get(name)
	if !asked.isValid() {
		c.byTarget.Delete(name)
		return affectedTargets
	}
	c.byTarget.Set(asked.target, name)
	if !slices.Contains(affectedTargets, asked.target) {
		affectedTargets = append(affectedTargets, asked.target)
	}
	return affectedTargets
}

// recordWrite lays the reply to our own write over the cache, until the watch delivers it.
func (c *requestCache) recordWrite(secret *corev1.Secret) {
	c.secrets.Of(secret.Namespace).RecordWrite(secret)
}

// get returns the zero request for a Secret that is missing, or asks for nothing.
func (c *requestCache) get(name cache.ObjectName) request {
	asked, _ := c.secrets.Peek(name) // Home has its cache on, so no request is Unknown.
	return asked
}

// forTarget lists the valid requests for a target.
func (c *requestCache) forTarget(target string) []cache.ObjectName { return c.byTarget.Under(target) }

// serves reports whether the requests in a namespace are this installation's.
func (c *requestCache) serves(namespace string) bool { return c.secrets.Of(namespace) != nil }

// homeID tells this home's anchors from another home's. It is empty until it has been read.
func (c *requestCache) homeID() types.UID {
	uid, _ := c.system.Peek(cache.ObjectName{Name: metav1.NamespaceSystem})
	return uid
}
