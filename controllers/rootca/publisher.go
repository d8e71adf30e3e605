// Package rootca publishes the cluster's root CA, as the ConfigMap
// kube-root-ca.crt, in every active namespace.
//
// Workers bring each namespace in line with a plan. With a Source, a rollout
// makes that plan: it puts each new bundle before the guard, and then in one
// canary namespace. Without one, the plan follows kube-system and only fills gaps.
package rootca

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// Name is the controller's full name.
const Name = "root-ca-certificate-publisher-controller"

// Config configures the publisher.
type Config struct {
	// Source supplies the bundle. With one the publisher owns the ConfigMaps.
	// Without one it only fills gaps, and never overwrites a certificate.
	Source Source
	// File, when set, is the Source. It is followed as it changes.
	File string
	// Workers is how many namespaces are handled at once.
	Workers int
	// SkipVerify publishes even a bundle that would lock pods out of the API server.
	SkipVerify bool
	// ReplaceImmutable deletes and recreates an immutable ConfigMap that must change.
	ReplaceImmutable bool
	// ClusterTrustBundle, when set, names one in which to keep the certificates too.
	ClusterTrustBundle string
	// ClusterInfo keeps the CA in kube-public/cluster-info equal to the bundle. It needs a Source.
	ClusterInfo bool
	// APIServerAddresses are those that pods reach, each of which the bundle must
	// verify: host:port separated by commas, "endpoints" for those of the Service
	// kubernetes, or "none" to ask the connection's own address several times.
	APIServerAddresses string
	// InPod makes "endpoints" the default where RBAC allows it, in place of "none".
	InPod bool
}

// publisher holds what outlives a term.
type publisher struct {
	cluster    *cluster.Cluster
	clock      clock.PassiveClock
	controller *loop.Controller[term]
	metrics    *metrics
	view       *view
	writer     *writer
	guard      *guard
	workers    planWorkers
	// wanted is nil without a Source.
	wanted *wantedBundle
}

// term is what the publisher knows in one term of leadership.
type term struct {
	problems *events.Reporter
	records  *records
	planner  planner
	// rollout is the planner, or nil without a Source.
	rollout *rollout
	// published is the bundle that new namespaces get, for the metrics.
	published atomic.Pointer[bundle.Bundle]
	// Each of these belongs to the one worker of its object.
	trustBundleBackoff, clusterInfoBackoff conflictBackoff
}

// planWorkers are the loops that carry out a plan.
type planWorkers struct {
	namespaces *loop.Loop[term, string]
	// others each keep one further object.
	others []*loop.Loop[term, string]
}

func (w *planWorkers) Add(namespace string) { w.namespaces.Add(namespace) }

func (w *planWorkers) AddAll() {
	w.namespaces.AddAll()
	for _, other := range w.others {
		other.AddAll()
	}
}

// New returns the publisher. It fails if config.File is unfit to publish.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	if config.File != "" {
		if config.Source != nil {
			return nil, errors.New("rootca.Config takes a Source or a File, not both")
		}
		file, err := bundle.OpenFile(config.File)
		if err != nil {
			return nil, fmt.Errorf("root CA file: %w", err)
		}
		if err := file.Follow(env.Metrics, env.Cluster.Go); err != nil {
			return nil, err
		}
		config.Source = file
	}
	if config.ClusterInfo && config.Source == nil {
		return nil, errors.New("rootca.Config.ClusterInfo needs a Source or a File")
	}
	servers, err := apiservers.NewProber(env.Cluster, config.APIServerAddresses, config.InPod)
	if err != nil {
		return nil, fmt.Errorf("rootca.Config.APIServerAddresses: %w", err)
	}
	p, err := newPublisher(env, config, servers.Sample)
	if err != nil {
		return nil, err
	}
	return p.controller, nil
}

func newPublisher(env controllers.Env, config Config, probe probeFunc) (*publisher, error) {
	p := &publisher{cluster: env.Cluster, clock: env.Clock}
	p.controller = loop.NewController(env, p.newTerm)
	clients, err := newClients(env.Cluster.Config(Name))
	if err != nil {
		return nil, err
	}
	if p.view, err = newView(env.Cluster, clients.highPriority); err != nil {
		return nil, err
	}
	p.writer = newWriter(clients, p.view.configMaps, config.ReplaceImmutable)
	p.guard = &guard{skip: config.SkipVerify, view: p.view, probe: probe, now: env.Cluster.Now}
	if p.metrics, err = newMetrics(env.Metrics, p.controller); err != nil {
		return nil, err
	}
	if err := errors.Join(p.addWorkers(config.Workers), p.addTrustBundle(config.ClusterTrustBundle), p.addLockoutMonitor(env)); err != nil {
		return nil, err
	}
	if config.ClusterInfo {
		if err := p.addClusterInfo(); err != nil {
			return nil, err
		}
	}
	if config.Source == nil {
		p.followSystemBundle()
		return p, nil
	}
	return p, p.addRollout(config.Source)
}

func (p *publisher) newTerm(problems *events.Reporter) *term {
	t := &term{problems: problems, records: newRecords(problems)}
	if p.wanted == nil {
		t.planner = &gapFiller{cluster: p.cluster, view: p.view, problems: problems}
		return t
	}
	t.rollout = &rollout{
		cluster: p.cluster, clock: p.clock, wanted: p.wanted, guard: p.guard, view: p.view, writer: p.writer,
		records: t.records, problems: problems, workers: &p.workers,
	}
	t.planner = t.rollout
	return t
}

func (p *publisher) addWorkers(workers int) (err error) {
	p.workers.namespaces, err = loop.New(p.controller, loop.Config[term, string]{
		Name:         Name,
		Workers:      workers,
		Informers:    p.view.informers(),
		Keys:         p.view.namespaceNames,
		HighPriority: p.view.lacksConfigMap,
		// A ConfigMap with metadata of its own is read before the write.
		RequestsPerSync: 2,
		About:           p.view.referenceIn,
		LogKey:          "namespace",
		Sync:            p.syncNamespace,
	})
	if err != nil {
		return err
	}
	// A new namespace's pods wait for its ConfigMap, and must not do so behind another's repairs.
	p.view.onChange(p.workers.namespaces.AddFirst, p.workers.namespaces.Add)
	return nil
}

func (p *publisher) addTrustBundle(name string) error {
	if name == "" {
		return nil
	}
	trust := &trustBundle{cluster: p.cluster, clock: p.clock}
	// A standby would not notice that the version which it watches is gone.
	p.controller.OnTermEnd(trust.stopWatching)
	worker, err := loop.New(p.controller, loop.Config[term, string]{
		Name:      Name + "/trust-bundle",
		Workers:   1,
		Informers: p.view.informers(),
		Keys:      func() []string { return []string{name} },
		LogKey:    "name",
		Sync:      trust.sync,
	})
	trust.onChange, p.workers.others = worker.Add, append(p.workers.others, worker)
	return err
}

func (p *publisher) addClusterInfo() error {
	info, err := newClusterInfo(p.cluster, p.clock, p.view.client)
	if err != nil {
		return err
	}
	worker, err := loop.New(p.controller, loop.Config[term, string]{
		Name:      Name + "/cluster-info",
		Workers:   1,
		Informers: []loop.Informer{info.informer},
		Keys:      func() []string { return []string{clusterinfo.Name} },
		Sync:      info.sync,
	})
	info.informer.OnChange(func(cache.ObjectName) { worker.AddAll() })
	p.workers.others = append(p.workers.others, worker)
	return err
}

func (p *publisher) addLockoutMonitor(env controllers.Env) error {
	problems := events.NewRecorder(p.cluster).NewReporter()
	monitor := newLockoutMonitor(p.guard, env, problems)
	p.cluster.Go(problems.Run)
	p.cluster.Go(monitor.run)
	return env.Metrics.Register(monitor.gauge)
}

// followSystemBundle has everything synced again when one of the gap filler's inputs changes.
func (p *publisher) followSystemBundle() {
	p.view.configMaps.OnChange(func(name cache.ObjectName) {
		if name.Namespace == metav1.NamespaceSystem {
			p.workers.AddAll()
		}
	})
	p.cluster.OnCAChange(p.workers.AddAll)
}

func (p *publisher) addRollout(source Source) error {
	p.wanted = newWantedBundle(source, p.view)
	worker, err := loop.New(p.controller, loop.Config[term, string]{
		Name:      Name + "/rollout",
		Workers:   1,
		Informers: append(p.view.informers(), p.wanted),
		Keys:      func() []string { return []string{"bundle"} },
		Sync:      func(ctx context.Context, t *term, _ string) (loop.Result, error) { return t.rollout.sync(ctx) },
	})
	if err != nil {
		return err
	}
	syncIfConcerned := func(namespace string) {
		if t := p.controller.Term(); t != nil && t.rollout.dependsOn(namespace) {
			worker.AddAll()
		}
	}
	p.view.onChange(syncIfConcerned, syncIfConcerned)
	report := events.Track(p.cluster, p.cluster.Go, "RootCAFileRefused", "Keeping the last good root CA")
	p.cluster.Go(func(ctx context.Context) { p.wanted.follow(ctx, worker.AddAll, report) })
	return nil
}
