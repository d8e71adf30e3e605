package kubeconfigtemplate

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/loop"
)

// argoNameOfHome is what Argo CD calls its own cluster, unless a Secret takes that name.
const argoNameOfHome = "in-cluster"

// argoNames knows which requests give a cluster which name in Argo CD.
// An ApplicationSet sees only one of two clusters that have the same name.
type argoNames struct {
	// filing makes reading a request and filing it one step.
	filing sync.Mutex
	// holders has the requests by their namespace and their name in Argo CD.
	holders loop.Index[cache.ObjectName, cache.ObjectName]
}

// file notes the name that a request now holds, and returns the other requests that hold the same name.
func (n *argoNames) file(name cache.ObjectName, read func(cache.ObjectName) request) (rivals []cache.ObjectName) {
	n.filing.Lock()
	defer n.filing.Unlock()
	argoName := read(name).argoName
	if argoName == "" {
		n.holders.Delete(name)
		return nil
	}
	n.holders.Set(cache.NewObjectName(name.Namespace, argoName), name)
	return n.rivalsOf(name, argoName)
}

// rivalsOf returns the requests for other targets that hold a name, in the namespace of a request.
func (n *argoNames) rivalsOf(name cache.ObjectName, argoName string) []cache.ObjectName {
	own, _ := pairOf(name)
	holders := n.holders.Under(cache.NewObjectName(name.Namespace, argoName))
	return slices.DeleteFunc(holders, func(holder cache.ObjectName) bool {
		other, _ := pairOf(holder)
		return other.target == own.target
	})
}

// argoNameFor returns what Argo CD should call a pair's cluster.
//
// Applications refer to that name, so a request keeps the name that it has. A new request gets the cluster's own name,
// unless another cluster has that name too. If two requests took one name at the same moment, the younger gives way.
func (c *controller) argoNameFor(p pair, clusterName string, existing request) string {
	name := p.request()
	isOlder := func(rival cache.ObjectName) bool {
		byAge := c.cachedRequest(rival).created.Compare(existing.created)
		return cmp.Or(byAge, cmp.Compare(rival.Name, name.Name)) < 0
	}
	if existing.argoName != "" && !slices.ContainsFunc(c.argoNames.rivalsOf(name, existing.argoName), isOlder) {
		return existing.argoName
	}

	isFree := func(argoName string) bool {
		return argoName != argoNameOfHome && len(c.argoNames.rivalsOf(name, argoName)) == 0
	}
	if c.config.Targets.CountNamed(clusterName) <= 1 && isFree(clusterName) {
		return clusterName
	}
	if qualified := clusterName + "." + p.target.Namespace; isFree(qualified) {
		return qualified
	}
	return name.Name
}
