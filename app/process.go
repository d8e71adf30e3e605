package app

import (
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/election"
	"github.com/credkeeper/credkeeper/app/internal/server"
	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/quietlog"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

// process is what a daemon has once: its files, its ports, its health and its Lease.
type process struct {
	options *options.Options
	// metrics holds the series that belong to no target.
	metrics *prometheus.Registry
	// tasks run for as long as the process, whether or not it leads.
	tasks  []func(context.Context)
	routes target.Routes
	health server.Health

	// home is the cluster where the daemon lives.
	home *target.Target
	// onEveryReplica and underLease are the controllers that act on home.
	onEveryReplica, underLease *target.Group
	// directory is nil without a fleet.
	directory *targets.Directory
	// targets run under the Lease.
	targets targetSet
	// elector is nil when this process works without a Lease.
	elector *election.Elector
}

// targetSet is the single target, or a fleet.
type targetSet interface {
	// Lead runs the targets' controllers until the term of leadership ends.
	Lead(term context.Context)
	// Cluster is where the Lease is.
	Cluster() *cluster.Cluster
	Metrics() prometheus.Gatherer
	Status() []target.Check
}

func newProcess(o *options.Options) *process {
	return &process{options: o, metrics: prometheus.NewRegistry(), routes: target.Routes{}}
}

// run builds all parts before it starts any, so that a bad input writes nothing.
func run(ctx context.Context, o *options.Options, choices []choice, flags *pflag.FlagSet) error {
	if o.Generic.DryRun {
		ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("dryRun", true))
	}
	ctx = quietlog.Context(ctx)
	klog.FromContext(ctx).Info("Starting credkeeper", "version", currentVersion())

	p := newProcess(o)
	if err := p.buildControllers(ctx, choices); err != nil {
		return err
	}
	if err := p.buildElector(choices); err != nil {
		return err
	}
	if err := errors.Join(p.health.Register(p.metrics), p.metrics.Register(buildInfo()), p.governMemory()); err != nil {
		return err
	}
	servers, err := p.listen(ctx, flags)
	if err != nil {
		return err
	}
	p.serve(ctx, servers)
	klog.FromContext(ctx).Info("Stopped")
	return nil
}

func buildInfo() prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "credkeeper_build_info",
		Help:        "1, with the versions of credkeeper and of Go.",
		ConstLabels: prometheus.Labels{"version": currentVersion(), "go_version": runtime.Version()},
	}, func() float64 { return 1 })
}

func (p *process) addTask(task func(context.Context)) { p.tasks = append(p.tasks, task) }

// serve runs the process until ctx ends.
// It then stops, in order, the controllers, the Lease, the ports, and last the caches.
func (p *process) serve(ctx context.Context, servers []*server.Server) {
	tasksCtx, stopTasks := context.WithCancel(context.WithoutCancel(ctx))
	portsCtx, closePorts := context.WithCancel(tasksCtx)
	var tasks, ports sync.WaitGroup
	for _, task := range append(p.tasks, p.onEveryReplica.Lead) {
		tasks.Go(func() { task(tasksCtx) })
	}
	for _, s := range servers {
		ports.Go(func() { s.Run(portsCtx) })
	}
	if p.elector != nil {
		p.elector.Run(ctx, p.lead)
	} else {
		p.lead(ctx)
	}
	// Requests that are being drained still need the home cluster and its controllers.
	closePorts()
	ports.Wait()
	stopTasks()
	tasks.Wait()
}

// lead runs all that needs the Lease, and returns once the term has ended and nothing can write any more.
func (p *process) lead(term context.Context) {
	var running sync.WaitGroup
	running.Go(func() { p.underLease.Lead(term) })
	running.Go(func() { p.targets.Lead(term) })
	running.Wait()
}
