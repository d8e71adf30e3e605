// Package fleet turns Secrets at home into running targets.
//
// Every replica watches the Secrets' metadata. The leader reads each Secret of its shard,
// and hands it to that target's member, which starts, updates and stops the target.
package fleet

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// name is that of the fleet's health check, queue and client.
const name = "fleet"

// Config describes a Fleet.
type Config struct {
	Selection targets.Selection
	// Home holds the Secrets, and runs their informers. It must have its cache on.
	Home *cluster.Cluster
	// Cluster is for each target. A Secret's annotation replaces its Namespace.
	Cluster      cluster.Options
	ResyncPeriod time.Duration
	// Controllers returns those for one target.
	Controllers func(Settings) []target.Spec
}

// Settings are what differs between targets, for their controllers.
type Settings struct {
	Name, Namespace string
	// AccountNamespaces is nil unless the Secret says which accounts may be issued.
	AccountNamespaces []string
	// RootCA is nil for a target whose gaps are only filled.
	RootCA rootca.Source
}

// Fleet is the targets of one shard.
type Fleet struct {
	config  Config
	secrets corev1client.SecretsGetter
	events  events.Recorder
	// informers are by namespace, or under "" for all.
	informers loop.Caches[secretSummary]
	// registry holds the series that belong to no target's controllers.
	registry *prometheus.Registry
	term     atomic.Pointer[term]
}

// secretSummary is all that the cache keeps, so a standby holds no credential.
type secretSummary struct {
	uid              types.UID
	isTarget, paused bool
}

// New returns a Fleet. It sends no request.
func New(config Config) (*Fleet, error) {
	client, err := corev1client.NewForConfig(config.Home.Config(name))
	if err != nil {
		return nil, err
	}
	f := &Fleet{
		config: config, secrets: client, events: events.NewRecorder(config.Home),
		registry: prometheus.NewRegistry(),
	}
	scope := cluster.Scope{Resource: corev1.SchemeGroupVersion.WithResource("secrets"), LabelSelector: config.Selection.LabelSelector()}
	if f.informers, err = loop.WatchEach(config.Home, config.Selection.Namespaces, scope, f.summarize); err != nil {
		return nil, err
	}
	f.informers.OnChange(func(name cache.ObjectName) {
		if t := f.term.Load(); t != nil {
			t.queue.Add(name)
		}
	})
	return f, f.registry.Register(newCollector(f))
}

func (f *Fleet) summarize(secret *metav1.PartialObjectMetadata) secretSummary {
	return secretSummary{uid: secret.UID, isTarget: f.config.Selection.Includes(secret), paused: targets.IsPaused(secret)}
}

func (f *Fleet) lookup(name cache.ObjectName) secretSummary {
	informer, listed := f.informers[name.Namespace]
	if !listed {
		informer = f.informers[metav1.NamespaceAll]
	}
	summary, _ := informer.Cached(name)
	return summary
}

// Lead serves the targets for one term. It returns once all have stopped, and none is connected.
func (f *Fleet) Lead(ctx context.Context) {
	t := newTerm(f)
	f.term.Store(t)
	defer f.term.Store(nil)
	// A namespace that cannot be read holds up no other, and its Secrets come as changes.
	for _, informer := range f.informers {
		for _, name := range informer.Names() {
			t.queue.Add(name)
		}
	}
	t.run(ctx)
}

// Status has one Check, which is about home alone: no target decides whether the process is ready or alive.
func (f *Fleet) Status() []target.Check {
	return []target.Check{{Name: name, Alive: func() error { return nil }, Ready: f.ready}}
}

func (f *Fleet) ready() error {
	for _, informer := range f.informers.Informers() {
		if err := informer.Ready(); err != nil {
			return err
		}
	}
	return nil
}

// Cluster is home, where the Lease is.
func (f *Fleet) Cluster() *cluster.Cluster { return f.config.Home }
