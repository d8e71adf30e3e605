// Package fleet turns Secrets at home into running targets.
//
// Every replica follows the targets' metadata in a targets.Directory. On the leader, the way of one target is:
//
//  1. roster.sync (roster.go) reads the Secret, parses it, and puts it in the mailbox of its member.
//  2. The member (member.go) hands it to next (next.go), which returns the new state (state.go) and a step.
//  3. The member performs the step, such as building, probing, running or stopping an instance
//     of the target (instance.go), and hands the outcome to next again.
package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	// loopName names the fleet's health check, queue and client.
	loopName = "fleet"
	workers  = 8
	// maxStarting is how many targets may have their first lists in flight at once.
	maxStarting = 32
	// defaultMaxTurn is how long a target may count among those, and keep others waiting.
	defaultMaxTurn = 5 * time.Second
)

// Config describes a Fleet.
type Config struct {
	// Targets are those of all shards.
	Targets *targets.Directory
	// Home holds the targets' Secrets.
	Home *cluster.Cluster
	// Cluster tunes the connection to each target. A Secret's annotation replaces its Namespace.
	Cluster      cluster.Options
	ResyncPeriod time.Duration
	// Controllers returns the controllers for one target.
	Controllers func(Settings) []target.Spec
}

// Settings are what a target's Secret tells its controllers.
type Settings struct {
	// Name is the Secret's, as namespace/name.
	Name string
	// Namespace, when set, is the only one in which to act.
	Namespace string
	// AccountNamespaces is nil unless the Secret says which accounts may be issued.
	AccountNamespaces []string
	// CANamespace, when set, has the root CA that the issuer follows.
	CANamespace string
	// RootCA is nil if the Secret has no bundle. The publisher then writes only where no certificate is.
	RootCA rootca.Source
}

// settingsOf returns the settings that are plain values. The RootCA belongs to an instance.
func settingsOf(name string, spec targets.Spec) Settings {
	return Settings{
		Name: name, Namespace: spec.Namespace, AccountNamespaces: spec.AccountNamespaces, CANamespace: spec.CANamespace,
	}
}

// Fleet is the targets of one shard.
type Fleet struct {
	config     Config
	maxTurn    time.Duration
	client     corev1client.SecretsGetter
	controller *loop.Controller[roster]
	readers    *loop.Loop[roster, cache.ObjectName]
	// registry holds the series that belong to no target's controllers.
	registry *prometheus.Registry
	// term is the context of the present call of Lead.
	term context.Context
}

// New returns a Fleet. It sends no request.
func New(config Config) (*Fleet, error) {
	client, err := corev1client.NewForConfig(config.Home.Config(loopName))
	if err != nil {
		return nil, err
	}
	f := &Fleet{config: config, maxTurn: defaultMaxTurn, client: client, registry: prometheus.NewRegistry()}
	home := controllers.Env{Cluster: config.Home, Clock: clock.RealClock{}, Metrics: f.registry}
	f.controller = loop.NewController(home, f.newRoster)
	f.controller.OnTermEnd(f.awaitMembers)
	f.readers, err = loop.New(f.controller, loop.Config[roster, cache.ObjectName]{
		Name:      loopName,
		Workers:   workers,
		Informers: config.Targets.SecretInformers(),
		Keys:      config.Targets.Names,
		LogKey:    "target",
		Sync: func(ctx context.Context, r *roster, name cache.ObjectName) (loop.Result, error) {
			return r.sync(ctx, name)
		},
	})
	if err != nil {
		return nil, err
	}
	config.Targets.OnChange(f.readers.Add)
	return f, f.registry.Register(newCollector(f))
}

// Lead serves the targets for one term. It returns once all have stopped, and none is connected.
func (f *Fleet) Lead(term context.Context) {
	f.term = term
	f.controller.Run(term)
}

func (f *Fleet) newRoster(problems *events.Reporter) *roster {
	return &roster{fleet: f, term: f.term, problems: problems, turns: semaphore.NewWeighted(maxStarting)}
}

// awaitMembers returns once every member has stopped. They all began to stop when the term ended.
func (f *Fleet) awaitMembers() {
	for _, m := range f.members() {
		m.stop()
	}
}

func (f *Fleet) members() []*member { return f.controller.Term().all() }

// Starting returns about how many targets are yet to be read or to start.
func (f *Fleet) Starting() int64 {
	var starting int64
	for _, m := range f.members() {
		if m.summary.Load().phase == phaseStarting {
			starting++
		}
	}
	// A resync queues every Secret again, and no target starts from that.
	unread := min(f.readers.Backlog(), int64(len(f.config.Targets.Names())-len(f.members())))
	return starting + max(unread, 0)
}

// IsLockedOut reports whether a target's server has rejected the credential in its Secret.
func (f *Fleet) IsLockedOut(name cache.ObjectName) bool { return f.summaryOf(name).lockedOut }

// RunsWithout reports whether a target's controllers run, and one of them has been left out for its annotations.
func (f *Fleet) RunsWithout(name cache.ObjectName, controller string) bool {
	running := f.summaryOf(name).controllers
	return running != nil && !slices.ContainsFunc(running, func(c target.Check) bool { return c.Name == controller })
}

// summaryOf returns the zero summary on a standby, and for a target that is not a member.
func (f *Fleet) summaryOf(name cache.ObjectName) *memberSummary {
	if roster := f.controller.Term(); roster != nil {
		if m := roster.members.Get(name); m != nil {
			return m.summary.Load()
		}
	}
	return &memberSummary{}
}

// Status has one Check, which is about home alone: no target decides whether the process is ready or alive.
func (f *Fleet) Status() []target.Check {
	return []target.Check{{Name: loopName, Alive: func() error { return nil }, Ready: f.controller.Ready}}
}

// Cluster is home, where the Lease is.
func (f *Fleet) Cluster() *cluster.Cluster { return f.config.Home }
