package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/app/internal/election"
	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

// buildControllers connects to home and the targets, and builds each controller where its row places it.
func (p *process) buildControllers(ctx context.Context, choices []choice) error {
	o, logger := p.options, klog.FromContext(ctx)
	homeSource, targetSource, err := kubeconfig.Choice(o.Kubeconfig).Resolve()
	if err != nil {
		return err
	}
	needs := homeNeedsOf(choices, o)
	// In a pod with no token the target may stand in for home, but must not decide who reads the process's memory.
	if homeSource.LacksToken() && !needs.ownCredentials && !o.Serving.Profiling {
		homeSource = targetSource
	}
	homeOptions := p.clusterOptions("home")
	// Where home is the target, its Events must stay inside --target-namespace too.
	if reflect.DeepEqual(homeSource, targetSource) && !o.Fleet.Enabled() && !needs.allNamespaces {
		homeOptions.Namespace = o.Target.Namespace
	}
	if p.home, err = p.newTarget(homeSource, homeOptions, nil); err != nil {
		return err
	}
	if o.Fleet.Enabled() {
		if p.directory, err = targets.NewDirectory(p.home.Cluster(), fleet.SelectionOf(o.Fleet)); err != nil {
			return err
		}
	}

	loaded, loadErr := p.load(choices, targetSource.IsPod() && !o.Fleet.Enabled())
	homeErr := p.buildAtHome(loaded)
	targetsErr := p.buildTargets(targetSource, loaded[onEachTarget])
	if err := errors.Join(loadErr, homeErr, targetsErr); err != nil {
		return err
	}
	for _, check := range slices.Concat(p.targets.Status(), p.underLease.Status(), p.onEveryReplica.Status()) {
		p.health.Add(check.Name, check.Alive, check.Ready)
	}

	if o.Fleet.Enabled() {
		logger.Info("Fleet", "targets", fleet.SelectionOf(o.Fleet).String())
	} else {
		logger.Info("Target cluster", "server", p.targets.Cluster().Server(), "source", targetSource.String(),
			"namespace", cmp.Or(o.Target.Namespace, "all"))
	}
	logger.Info("Home cluster", "server", p.home.Cluster().Server(), "source", homeSource.String())
	logChoices(logger, choices)
	return nil
}

func logChoices(logger klog.Logger, choices []choice) {
	for _, c := range choices {
		if c.isOn() {
			logger.Info("Controller is on", "controller", c.name)
		} else {
			logger.Info("Controller is off", "controller", c.name, "reason", c.offBecause)
		}
	}
}

func (p *process) clusterOptions(name string) cluster.Options {
	o := p.options
	return cluster.Options{
		Name:    name,
		Version: currentVersion(),
		QPS:     o.Target.QPS,
		Burst:   o.Target.Burst,
		DryRun:  o.Generic.DryRun,
	}
}

// newTarget returns a cluster that runs for as long as the process, and whose credentials follow its kubeconfig.
func (p *process) newTarget(source kubeconfig.Source, o cluster.Options, specs []target.Spec) (*target.Target, error) {
	reloader, err := kubeconfig.NewReloader(source)
	if err != nil {
		return nil, err
	}
	t, err := target.New(target.Config{
		Connection:   reloader.Config(),
		Origin:       reloader.String(),
		Cluster:      o,
		ResyncPeriod: p.options.Target.ResyncPeriod,
		Controllers:  specs,
	})
	if err != nil {
		return nil, err
	}
	p.addTask(t.Run)
	maps.Copy(p.routes, t.Routes())
	return t, reloader.Start(o.Name, t.Cluster(), p.metrics)
}

// load opens the inputs of the controllers that are on. It leaves out, and names, each whose inputs are bad.
func (p *process) load(choices []choice, inPodOfTarget bool) (map[placement][]loadedController, error) {
	h := host{
		home:          controllers.Env{Cluster: p.home.Cluster(), Clock: clock.RealClock{}, Metrics: p.metrics},
		targets:       p.directory,
		inPodOfTarget: inPodOfTarget,
		addTask:       p.addTask,
		addCheck:      p.health.Add,
		isLockedOut: func(name cache.ObjectName) bool {
			served, isFleet := p.targets.(*fleet.Fleet)
			return isFleet && served.IsLockedOut(name)
		},
		runsWithout: func(name cache.ObjectName, controller string) bool {
			served, isFleet := p.targets.(*fleet.Fleet)
			return isFleet && served.RunsWithout(name, controller)
		},
	}
	loaded := map[placement][]loadedController{}
	var errs []error
	for _, c := range choices {
		if !c.isOn() {
			continue
		}
		build, err := c.load(h, p.options)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", c.name, err))
			continue
		}
		loaded[c.placement] = append(loaded[c.placement], loadedController{row: c.row, build: build})
	}
	return loaded, errors.Join(errs...)
}

func (p *process) buildAtHome(loaded map[placement][]loadedController) error {
	var everyReplicaErr, underLeaseErr error
	p.onEveryReplica, everyReplicaErr = p.home.NewGroup(specsOf(loaded[atHomeOnEveryReplica], p.options))
	p.underLease, underLeaseErr = p.home.NewGroup(specsOf(loaded[atHomeUnderLease], p.options))
	if err := errors.Join(everyReplicaErr, underLeaseErr); err != nil {
		return err
	}
	maps.Copy(p.routes, p.onEveryReplica.Routes())
	maps.Copy(p.routes, p.underLease.Routes())
	return nil
}

// buildTargets builds the single target at source, or else the fleet.
func (p *process) buildTargets(source kubeconfig.Source, loaded []loadedController) (err error) {
	o := p.options
	clusterOptions := p.clusterOptions("target")
	clusterOptions.Namespace = o.Target.Namespace
	clusterOptions.DisableCache = o.Target.DisableCache
	if !o.Fleet.Enabled() {
		p.targets, err = p.newTarget(source, clusterOptions, specsOf(loaded, o))
		return err
	}
	p.targets, err = fleet.New(fleet.Config{
		Targets:      p.directory,
		Home:         p.home.Cluster(),
		Cluster:      clusterOptions,
		ResyncPeriod: o.Target.ResyncPeriod,
		Controllers:  func(member fleet.Settings) []target.Spec { return specsForMember(loaded, *o, member) },
	})
	return err
}

// specsOf returns the controllers as they are built outside a fleet.
func specsOf(loaded []loadedController, o *options.Options) (specs []target.Spec) {
	for _, c := range loaded {
		specs = append(specs, c.spec(o, fleet.Settings{}))
	}
	return specs
}

// specsForMember narrows a copy of the options to one target of a fleet,
// and returns the controllers that can still run there.
func specsForMember(loaded []loadedController, narrowed options.Options, member fleet.Settings) (specs []target.Spec) {
	narrowed.Target.Namespace = member.Namespace
	for _, c := range loaded {
		if c.narrow != nil {
			c.narrow(&narrowed, member)
		}
		if c.unmetPrecondition(&narrowed) == nil {
			specs = append(specs, c.spec(&narrowed, member))
		}
	}
	return specs
}

// buildElector leaves the elector nil if no Lease is wanted, or nothing would run under it.
func (p *process) buildElector(choices []choice) (err error) {
	config, work := p.options.LeaderElection.LeaderElectionConfiguration, describeLeaderWork(choices, p.options)
	if !config.LeaderElect || p.options.Generic.DryRun || len(work) == 0 {
		return nil
	}
	leaseCluster := p.targets.Cluster()
	config.ResourceNamespace = cmp.Or(config.ResourceNamespace, leaseCluster.Namespace(), metav1.NamespaceSystem)
	if p.elector, err = election.New(leaseCluster, config, work); err != nil {
		return err
	}
	p.health.Add("leaderElection", p.elector.Alive, p.elector.Ready)
	return nil
}

// describeLeaderWork lists what runs under the Lease. A standby warns if the leader's list differs from its own.
func describeLeaderWork(choices []choice, o *options.Options) (work []string) {
	// Two fleets that share a Lease by mistake differ in their selection.
	if o.Fleet.Enabled() {
		work = append(work, "on "+fleet.SelectionOf(o.Fleet).String())
	}
	for _, c := range choices {
		if c.isOn() && c.placement != atHomeOnEveryReplica {
			work = append(work, c.name)
		}
	}
	return work
}
