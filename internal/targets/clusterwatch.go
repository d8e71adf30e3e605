package targets

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// clusterCheckPeriod is how often discovery is repeated while the Clusters cannot be watched.
	// It also bounds each try.
	clusterCheckPeriod = 10 * time.Second
	// patience is how long targets wait for a first list that keeps failing, since a Cluster may pause its target.
	// The wait is short after a 403, which passes by itself only while an API server starts.
	patience, patienceIfForbidden = time.Minute, 5 * time.Second
)

// clusterWatch follows the metadata of Cluster API's Clusters.
// Cluster API may be installed after the daemon has started, and an upgrade may remove the version that is watched.
type clusterWatch struct {
	home       *cluster.Cluster
	namespaces []string
	reader     *ClusterReader
	// onChange is told of each Cluster whose facts have changed.
	onChange func(cache.ObjectName)
	report   func(context.Context, error)

	// current is nil until the first discovery has ended.
	current atomic.Pointer[clusterCaches]
	// told has the facts of which onChange knows, since most changes of a Cluster are to its status.
	told loop.SyncMap[cache.ObjectName, clusterFacts]
}

// clusterCaches is the outcome of a discovery: the watches on one version of the API, or else why there are none.
type clusterCaches struct {
	loop.Caches[clusterFacts]
	resource schema.GroupVersionResource
	err      error
	// since is when home first answered that it may have Clusters of this version.
	since time.Time
}

// watchClusters returns a watch that runs for as long as home does.
func watchClusters(
	home *cluster.Cluster, namespaces []string, reader *ClusterReader, onChange func(cache.ObjectName),
) *clusterWatch {
	w := &clusterWatch{home: home, namespaces: namespaces, reader: reader, onChange: onChange}
	w.report = events.Track(home, home.Go, "ClustersUnreadable",
		"Cluster API's Clusters cannot be watched, so their labels and their pause are not followed")
	home.Go(func(ctx context.Context) { wait.UntilWithContext(ctx, w.check, clusterCheckPeriod) })
	return w
}

// check starts or replaces the watches unless they work, and reports why they do not.
func (w *clusterWatch) check(ctx context.Context) {
	if w.failure() != nil {
		w.rediscover(ctx)
	}
	if err := w.failure(); !errors.Is(err, cluster.ErrFirstList) && ctx.Err() == nil {
		w.report(ctx, err)
	}
}

func (w *clusterWatch) rediscover(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, clusterCheckPeriod)
	defer cancel()
	resource, err := w.reader.discover(ctx)
	// Without an answer from home it stays open whether the Clusters pause their targets.
	if err != nil && !errors.Is(err, errNoClusterAPI) && !errors.As(err, new(apierrors.APIStatus)) {
		return
	}
	former := w.current.Load()
	// Watches retry by themselves, and what they last knew is better than nothing.
	if former != nil && former.err == nil && (err != nil || resource == former.resource) {
		return
	}

	next := &clusterCaches{resource: resource, err: err, since: time.Now()}
	if err != nil && former != nil {
		next.since = former.since
	}
	if err == nil {
		next.Caches, next.err = loop.WatchEach(w.home, w.namespaces, cluster.Scope{Resource: resource}, clusterFactsOf)
	}
	w.current.Store(next)
	next.OnChange(w.changed)
	for _, name := range next.Names() {
		w.changed(name)
	}
	if former == nil {
		return
	}
	for _, name := range former.Names() {
		w.changed(name)
	}
	for _, informer := range former.Caches {
		informer.Stop()
	}
}

func (w *clusterWatch) changed(name cache.ObjectName) {
	facts, _ := w.current.Load().Peek(name)
	if facts.equal(w.told.Get(name)) {
		return
	}
	if facts.exists() {
		w.told.Set(name, facts)
	} else {
		w.told.Delete(name)
	}
	w.onChange(name)
}

// get returns what the cache has of a Cluster in one of the watched namespaces.
func (w *clusterWatch) get(name cache.ObjectName) clusterFacts {
	current := w.current.Load()
	if current == nil || current.isLoading(name.Namespace) {
		return clusterFacts{labelsState: LabelsLoading}
	}
	facts, _ := current.Peek(name)
	return facts
}

// isLoading reports whether the first list of a namespace is still worth waiting for.
func (c *clusterCaches) isLoading(namespace string) bool {
	err := c.err
	if err == nil && !c.Synced(namespace) {
		err = c.Of(namespace).Ready()
	}
	switch {
	case err == nil || errors.Is(err, errNoClusterAPI):
		return false
	case apierrors.IsForbidden(err):
		return time.Since(c.since) < patienceIfForbidden
	}
	return errors.Is(err, cluster.ErrFirstList) || time.Since(c.since) < patience
}

// failure says why the Clusters of some namespace are not being followed, or returns nil.
func (w *clusterWatch) failure() error {
	current := w.current.Load()
	if current == nil {
		return cluster.ErrFirstList
	}
	if current.err != nil {
		return current.err
	}
	for _, informer := range current.Informers() {
		if err := informer.Ready(); err != nil {
			return err
		}
	}
	return nil
}
