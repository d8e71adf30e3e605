package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/app/internal/election"
	"github.com/credkeeper/credkeeper/app/internal/server"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/promtoken"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/quietlog"
	"github.com/credkeeper/credkeeper/options"
)

// daemon is everything that belongs to one target.
type daemon struct {
	options      *options.Options
	metrics      *prometheus.Registry
	home, target *cluster.Cluster
	// prometheus is nil when that controller is off.
	prometheus *promtoken.Controller
	// elector is nil when this process works without a Lease.
	elector                  *election.Elector
	onLeader, onEveryReplica []controllers.Controller
	health                   server.Health
}

// run builds all parts before it starts any, so that a bad input writes nothing.
func run(ctx context.Context, o *options.Options, choices []choice, flags *pflag.FlagSet) error {
	if o.Generic.DryRun {
		ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("dryRun", true))
	}
	ctx = quietlog.Context(ctx)
	klog.FromContext(ctx).Info("Starting credkeeper", "version", currentVersion())

	d := &daemon{options: o, metrics: prometheus.NewRegistry()}
	if err := d.connect(ctx); err != nil {
		return err
	}
	if err := errors.Join(d.buildControllers(ctx, choices), d.buildElector()); err != nil {
		return err
	}
	servers, err := d.listen(ctx, flags)
	if err != nil {
		return err
	}

	// Caches and ports outlive the controllers and the Lease.
	supportCtx, stopSupport := context.WithCancel(context.WithoutCancel(ctx))
	portsCtx, closePorts := context.WithCancel(supportCtx)
	var support, ports sync.WaitGroup
	support.Go(func() { d.home.Run(supportCtx) })
	support.Go(func() { d.target.Run(supportCtx) })
	support.Go(func() { runAll(supportCtx, d.onEveryReplica) })
	for _, s := range servers {
		ports.Go(func() { s.Run(portsCtx) })
	}
	if d.elector != nil {
		d.elector.Run(ctx, func(term context.Context) { runAll(term, d.onLeader) })
	} else {
		runAll(ctx, d.onLeader)
	}
	// Requests that are being drained still need the home cluster and the Prometheus token.
	closePorts()
	ports.Wait()
	stopSupport()
	support.Wait()
	klog.FromContext(ctx).Info("Stopped")
	return nil
}

// runAll returns once ctx has ended and every controller has stopped.
func runAll(ctx context.Context, all []controllers.Controller) {
	var running sync.WaitGroup
	for _, controller := range all {
		running.Go(func() { controller.Run(ctx) })
	}
	<-ctx.Done()
	running.Wait()
}

func (d *daemon) connect(ctx context.Context) error {
	o := d.options
	home, target, err := kubeconfig.Choice(o.Kubeconfig).Resolve()
	if err != nil {
		return err
	}
	settings := cluster.Options{
		Name: "home", Version: currentVersion(), Metrics: d.metrics,
		QPS: o.Target.QPS, Burst: o.Target.Burst, DryRun: o.Generic.DryRun,
	}
	if reflect.DeepEqual(home, target) {
		settings.Namespace = o.Target.Namespace // so that home's Events stay inside it too
	}
	if d.home, err = cluster.Follow(home, settings); err != nil {
		return err
	}
	settings.Name, settings.Namespace, settings.DisableCache = "target", o.Target.Namespace, o.Target.DisableCache
	if d.target, err = cluster.Follow(target, settings); err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	logger.Info("Target cluster", "server", d.target.Server(), "source", target.String(), "namespace", cmp.Or(o.Target.Namespace, "all"))
	logger.Info("Home cluster", "server", d.home.Server(), "source", home.String())
	return nil
}

func (d *daemon) buildControllers(ctx context.Context, choices []choice) error {
	logger := klog.FromContext(ctx)
	var errs []error
	for _, c := range choices {
		if c.off != "" {
			logger.Info("Controller is off", "controller", c.name, "reason", c.off)
			continue
		}
		env := controllers.Env{Cluster: d.target, Clock: clock.RealClock{}, Metrics: d.metrics, ResyncPeriod: d.options.Target.ResyncPeriod}
		group := &d.onLeader
		if c.atHome {
			env.Cluster, group = d.home, &d.onEveryReplica
		}
		controller, err := c.build(env, d.options)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", c.name, err))
			continue
		}
		logger.Info("Controller is on", "controller", c.name)
		if prometheus, ok := controller.(*promtoken.Controller); ok {
			d.prometheus = prometheus
		}
		*group = append(*group, controller)
		d.health.Add(c.name, controller.Alive, controller.Ready)
	}
	return errors.Join(errs...)
}

func (d *daemon) buildElector() (err error) {
	config := d.options.LeaderElection.LeaderElectionConfiguration
	if !config.LeaderElect || d.options.Generic.DryRun || len(d.onLeader) == 0 {
		return nil
	}
	config.ResourceNamespace = cmp.Or(config.ResourceNamespace, d.target.Namespace(), metav1.NamespaceSystem)
	if d.elector, err = election.New(d.target, config); err != nil {
		return err
	}
	d.health.Add("leaderElection", d.elector.Alive, d.elector.Ready)
	return nil
}
