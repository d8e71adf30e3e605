// Package rootca publishes the cluster's root CA, as the ConfigMap
// kube-root-ca.crt, in every active namespace.
//
// Workers bring each namespace in line with a plan. With a Source, a rollout makes the plan: the guard first checks
// that a new bundle locks no pod out of an API server, and the bundle must then stay in one canary namespace before it
// goes to all. Without a Source, the plan is to copy kube-system's bundle to namespaces that have no certificate.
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
	// Without one it writes only where the ConfigMap is missing or holds no certificate.
	Source Source
	// File, when set, is the Source. It is followed as it changes.
	File string
	// Workers is how many namespaces are handled at once.
	Workers int
	// SkipVerify publishes even a bundle that would lock pods out of the API server.
	SkipVerify bool
	// ReplaceImmutable deletes and recreates an immutable ConfigMap that must change.
	ReplaceImmutable bool
	// ClusterTrustBundle, when set, names a ClusterTrustBundle that gets the certificates too.
	ClusterTrustBundle string
	// ClusterInfo keeps the CA in kube-public/cluster-info equal to the bundle. It needs a Source.
	ClusterInfo bool
	// APIServerAddresses are the addresses that pods reach. The bundle must verify each of them.
	// The value is host:port separated by commas, "endpoints" for the addresses of the Service kubernetes,
	// or "none" to ask the connection's own address several times.
	APIServerAddresses string
	// InPod makes "endpoints" the default where RBAC allows it, in place of "none".
	InPod bool
	// LockoutByCertificateNames reports a lockout for every unverified certificate that is issued to
	// kubernetes.default.svc, even on a route that the publisher has never seen verified. It is for
	// a host that rebuilds the publisher when the server restarts, as a fleet does.
	LockoutByCertificateNames bool
}

// publisher holds the parts of the controller that outlive a term of leadership.
type publisher struct {
	cluster    *cluster.Cluster
	clock      clock.PassiveClock
	controller *loop.Controller[publisherState]
	metrics    *metrics
	view       *view
	writer     *writer
	guard      *guard
	workers    planWorkers
	// wanted is nil without a Source.
	wanted *wantedBundle
}

// publisherState is what the publisher knows in one term of leadership.
type publisherState struct {
	problems *events.Reporter
	records  *records
	planner  planner
	// rollout is the planner, or nil without a Source.
	rollout *rollout
	// published is the bundle that new namespaces get, for the metrics.
	published atomic.Pointer[bundle.Bundle]
	// Each backoff is used only by the single worker that keeps its object.
	trustBundleBackoff, clusterInfoBackoff conflictBackoff
}

// planWorkers are the loops that carry out a plan.
type planWorkers struct {
	namespaces *loop.Loop[publisherState, string]
	// others keep the ClusterTrustBundle and cluster-info, where those are enabled.
	others []*loop.Loop[publisherState, string]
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
	p.controller = loop.NewController(env, p.newState)
	clients, err := newClients(env.Cluster.Config(Name))
	if err != nil {
		return nil, err
	}
	p.view, err = newView(env.Cluster, clients.highPriority)
	if err != nil {
		return nil, err
	}
	p.writer = newWriter(clients, p.view.configMaps, config.ReplaceImmutable)
	p.guard = &guard{skip: config.SkipVerify, view: p.view, probe: probe, now: env.Cluster.Now}
	p.metrics, err = newMetrics(env.Metrics, p.controller)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		p.addWorkers(config.Workers),
		p.addTrustBundle(config.ClusterTrustBundle),
		p.addLockoutMonitor(env, config),
	)
	if err != nil {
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

func (p *publisher) newState(problems *events.Reporter) *publisherState {
	state := &publisherState{problems: problems, records: newRecords(problems)}
	if p.wanted == nil {
		state.planner = &gapFiller{cluster: p.cluster, view: p.view, problems: problems}
		return state
	}
	state.rollout = &rollout{
		cluster: p.cluster, clock: p.clock, wanted: p.wanted, guard: p.guard, view: p.view, writer: p.writer,
		records: state.records, problems: problems, workers: &p.workers,
	}
	state.planner = state.rollout
	return state
}

func (p *publisher) addWorkers(workers int) (err error) {
	p.workers.namespaces, err = loop.New(p.controller, loop.Config[publisherState, string]{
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
	// A new namespace's pods wait for its ConfigMap, so it goes ahead of repairs in other namespaces.
	p.view.onChange(p.workers.namespaces.AddFirst, p.workers.namespaces.Add)
	return nil
}

func (p *publisher) addTrustBundle(name string) error {
	if name == "" {
		return nil
	}
	trust := &trustBundle{cluster: p.cluster, clock: p.clock}
	// Only the leader watches: a standby would not notice that an upgrade has removed the API version in use.
	p.controller.OnTermEnd(trust.stopWatching)
	worker, err := loop.New(p.controller, loop.Config[publisherState, string]{
		Name:      Name + "/trust-bundle",
		Workers:   1,
		Informers: p.view.informers(),
		Keys:      func() []string { return []string{name} },
		LogKey:    "name",
		Sync:      trust.sync,
	})
	trust.onChange = worker.Add
	p.workers.others = append(p.workers.others, worker)
	return err
}

func (p *publisher) addClusterInfo() error {
	info, err := newClusterInfo(p.cluster, p.clock, p.view.client)
	if err != nil {
		return err
	}
	worker, err := loop.New(p.controller, loop.Config[publisherState, string]{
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

func (p *publisher) addLockoutMonitor(env controllers.Env, config Config) error {
	problems := events.NewRecorder(p.cluster).NewReporter()
	monitor := newLockoutMonitor(p.guard, env, config, problems)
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
	worker, err := loop.New(p.controller, loop.Config[publisherState, string]{
		Name:      Name + "/rollout",
		Workers:   1,
		Informers: append(p.view.informers(), p.wanted),
		Keys:      func() []string { return []string{"bundle"} },
		Sync: func(ctx context.Context, state *publisherState, _ string) (loop.Result, error) {
			return state.rollout.sync(ctx)
		},
	})
	if err != nil {
		return err
	}
	syncIfConcerned := func(namespace string) {
		if state := p.controller.Term(); state != nil && state.rollout.dependsOn(namespace) {
			worker.AddAll()
		}
	}
	p.view.onChange(syncIfConcerned, syncIfConcerned)
	report := events.Track(p.cluster, p.cluster.Go, "RootCAFileRefused", "Keeping the last good root CA")
	p.cluster.Go(func(ctx context.Context) { p.wanted.follow(ctx, worker.AddAll, report) })
	return nil
}
