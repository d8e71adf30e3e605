package rotation

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Options say how a Runner goes about its work.
type Options struct {
	// Version is the driver's version, and Identity names the driver in its Lease.
	Version, Identity string
	// Image and PullSecrets are for the steps' pods. With Manual there are no pods, and the operator runs the steps.
	Image       string
	PullSecrets []string
	Manual      bool
	// Parallel is how many workers do a step at once.
	Parallel         int
	RestartWorkloads bool
	// RefillLegacyTokens has the legacy tokens that a gate names signed anew, which ends all their copies.
	RefillLegacyTokens bool
	// WithoutAbsentNodes goes on without the nodes that are down, which are then locked out.
	WithoutAbsentNodes bool
	// ReportsSince is from when, by the driver's clock, a node's report shows the node as this run finds it.
	ReportsSince time.Time
	// Confirm puts a gate's question to the operator, and returns nil for yes.
	Confirm func(ctx context.Context, question string) error
	// Say prints one line of progress. It is never called concurrently.
	Say func(line string)
}

// Runner carries out plans in one cluster, while it holds the Lease.
type Runner struct {
	Options
	cluster  Cluster
	lease    *lease
	executor executor
	sayMu    sync.Mutex

	// recordMu guards the record while nodes do a step.
	recordMu sync.Mutex
	record   *Record
	// since is the time, by the API server's clock, from which a report is fresh. lastDown has a later such time for a
	// node that was down, since anything may have happened to that node.
	since    time.Time
	lastDown map[string]time.Time
	// down are the nodes that were down at the last look.
	down []*Node
	// lockedOut are the workers that are left out until a lockout has been ended. Each is excused only once.
	lockedOut, excused sets.Set[string]
	gate               gateState
	// shown identifies the last wait that was printed.
	shown string
}

// Drive takes the Lease, calls work, and then releases the Lease. work's context ends if the Lease is lost.
func Drive(ctx context.Context, c Cluster, options Options, work func(context.Context, *Runner) error) error {
	r := &Runner{
		Options:   options,
		cluster:   c,
		lease:     &lease{leases: c.CoordinationV1().Leases(metav1.NamespaceSystem), holder: options.Identity},
		lastDown:  map[string]time.Time{},
		lockedOut: sets.New[string](),
		excused:   sets.New[string](),
	}
	r.executor = podExecutor{r}
	if options.Manual {
		r.executor = manualExecutor{r}
	}
	err := r.lease.acquire(ctx, c, func(holder string) {
		r.line("prepare", "lease", "waiting to see whether "+holder+" is still at work")
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() { r.lease.keep(ctx, c, cancel) })
	defer func() {
		cancel(nil)
		renewing.Wait()
		releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewInterval)
		defer cancel()
		r.lease.release(releasing)
	}()

	hadPods, err := r.awaitEarlierPods(ctx)
	if hadPods {
		options.ReportsSince = time.Now() // A step that has failed may not have published its report.
	}
	if err == nil {
		err = r.requireReportsWithin(ctx, time.Since(options.ReportsSince))
	}
	if err == nil {
		err = work(ctx, r)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Run stores the record, carries out the plan, and deletes the record once nothing is left to do.
func (r *Runner) Run(ctx context.Context, record *Record, plan Plan) error {
	r.record, r.gate = record, gateState{}
	if err := r.save(ctx); err != nil {
		return err
	}
	for {
		seen, err := r.observe(ctx, plan)
		if err != nil {
			return err
		}
		next := decide(plan, seen)
		if repeat, exists := r.unprovenIn(plan, seen); exists {
			next = repeat
		}
		phase := plan[next.phase]
		isLeftOut := func(node *Node) bool { return r.lockedOut.Has(node.Name) }
		needsThem := next.action == finish || !phase.EndsLockout || slices.ContainsFunc(next.nodes, isLeftOut)
		if r.lockedOut.Len() > 0 && needsThem {
			r.lockedOut.Clear()
			continue
		}
		switch next.action {
		case finish:
			r.nameLeftBehind(plan, seen)
			return r.cluster.deleteRecord(ctx)
		case refresh:
			err = r.refresh(ctx, phase, next.nodes)
		case checkGate:
			err = r.tryGate(ctx, phase, next.nodes)
		case awaitNodes:
			err = r.wait(ctx, phase.Name(), "nodes", r.absenceOf(next.nodes))
		case runStep, changeCluster:
			err = r.work(ctx, plan, next, seen.clusterUnmet[phase.Name()])
		}
		if err != nil {
			return err
		}
	}
}

// Forget deletes a record of which the nodes show nothing.
func (r *Runner) Forget(ctx context.Context) error { return r.cluster.deleteRecord(ctx) }

// work makes a change, after recording how far the rotation has come.
func (r *Runner) work(ctx context.Context, plan Plan, next decision, clusterUnmet string) error {
	phase := plan[next.phase]
	if plan.Index(r.gate.open) > next.phase {
		r.gate.open = ""
	}
	if !r.record.Undoing && plan.Index(r.record.Reached) < next.phase {
		r.record.Reached = phase.Name()
	}
	r.record.Waiting = phase.Name() + " in the cluster"
	if next.action == runStep {
		r.record.Waiting = phase.Name() + " on " + Abridge(next.nodes)
	}
	r.shown = ""
	if err := r.save(ctx); err != nil {
		return err
	}
	if next.action == runStep {
		return r.runStep(ctx, phase, next.nodes)
	}
	r.line(phase.Name(), "cluster", clusterUnmet)
	if err := Persist(ctx, func() error { return phase.Cluster.Do(ctx) }); err != nil {
		return err
	}
	if err := r.awaitProof(ctx, phase); err != nil {
		return err
	}
	// This also slows a fight with another tool that takes the change back.
	return pause(ctx, pollInterval)
}

// save stores the record, if the Lease is still this driver's. It comes before every change.
func (r *Runner) save(ctx context.Context) error {
	if err := Persist(ctx, func() error { return r.lease.renew(ctx, r.cluster) }); err != nil {
		return err
	}
	return r.cluster.saveRecord(ctx, r.record)
}
