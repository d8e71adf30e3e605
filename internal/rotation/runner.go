package rotation

import (
	"context"
	"fmt"
	"slices"
	"strings"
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

	record *Record
	// since is the time, by the API server's clock, from which a report is fresh. lastDown has a later such time for a
	// node that was down, since anything may have happened to that node.
	since    time.Time
	lastDown map[string]time.Time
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

// manualReportAge is how old a report may be where each report is a command that the operator has to run.
const manualReportAge = time.Hour

// requireReportsWithin makes older reports count as stale from now on.
func (r *Runner) requireReportsWithin(ctx context.Context, age time.Duration) error {
	if r.Manual {
		age = manualReportAge
	}
	now, err := r.now(ctx)
	// The clocks of the driver and of a node each agree with the API server's only to within a second.
	if since := now.Add(-age - 2*time.Second); since.After(r.since) {
		r.since = since
	}
	return err
}

func (r *Runner) now(ctx context.Context) (now time.Time, err error) {
	err = Persist(ctx, func() (err error) {
		now, err = r.cluster.Now(ctx)
		return err
	})
	return now, err
}

func (r *Runner) observeNodes(ctx context.Context) ([]*Node, error) {
	nodes, err := r.cluster.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	now, err := r.now(ctx)
	for _, node := range nodes {
		if node.Down {
			r.lastDown[node.Name] = now.Add(-2 * time.Second)
		}
		node.Down = node.Down || r.lockedOut.Has(node.Name)
		report := node.Report
		node.Fresh = report != nil && report.Published.After(r.since) && report.Published.After(r.lastDown[node.Name])
	}
	return nodes, err
}

// Survey has each node that is up report, and returns all nodes. It changes nothing on any node.
func (r *Runner) Survey(ctx context.Context) ([]*Node, error) {
	for {
		nodes, err := r.observeNodes(ctx)
		stale := nodesWhere(nodes, func(n *Node) bool { return !n.Down && !n.Fresh })
		if err != nil || len(stale) == 0 {
			return nodes, err
		}
		if err := r.refresh(ctx, Phase{}, stale); err != nil {
			return nil, err
		}
	}
}

// Run stores the record, carries out the plan, and deletes the record once nothing is left to do.
func (r *Runner) Run(ctx context.Context, record *Record, plan Plan) error {
	r.record = record
	if err := r.save(ctx); err != nil {
		return err
	}
	for {
		seen, err := r.observe(ctx, plan)
		if err != nil {
			return err
		}
		next := decide(plan, seen)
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
			err = r.wait(ctx, phase.Name(), "nodes", absenceOf(next.nodes))
		case runStep, changeCluster:
			err = r.work(ctx, plan, next, seen.clusterUnmet[phase.Name()])
		}
		if err != nil {
			return err
		}
	}
}

func (r *Runner) observe(ctx context.Context, plan Plan) (observation, error) {
	seen := observation{
		clusterUnmet:  map[string]string{},
		passed:        r.record.Passed,
		open:          r.gate.open,
		withoutAbsent: r.WithoutAbsentNodes,
	}
	for _, phase := range plan {
		if phase.Cluster == nil {
			continue
		}
		err := Persist(ctx, func() (err error) {
			seen.clusterUnmet[phase.Name()], err = phase.Cluster.Unmet(ctx)
			return err
		})
		if err != nil {
			return seen, err
		}
	}
	var err error
	seen.nodes, err = r.observeNodes(ctx)
	return seen, err
}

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
		r.record.Waiting = phase.Name() + " on " + abridge(Names(next.nodes))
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

// waitInterval is the pause between two looks at what the driver is waiting for.
const waitInterval = 3 * time.Second

// obstacle is something that the driver waits for. name stays the same for as long as the obstacle does.
type obstacle struct{ name, problem, fix string }

func absenceOf(nodes []*Node) (obstacles []obstacle) {
	for _, node := range nodes {
		fix := "bring it back or delete it. Or pass --ignore=nodes, and later run `credkeeper node readmit` on it"
		if node.ControlPlane {
			fix = "bring it back, or remove it from the cluster"
		}
		obstacles = append(obstacles, obstacle{node.Name, "is down, and is needed for this phase", fix})
	}
	return obstacles
}

// wait shows what the driver is waiting for, unless that is as before, and lets a moment pass.
func (r *Runner) wait(ctx context.Context, stage, what string, obstacles []obstacle) error {
	const mostShown = 15
	identity := stage + what
	for _, each := range obstacles {
		identity += "\n" + each.name
	}
	if identity != r.shown {
		r.shown = identity
		r.line(stage, "waiting", "for "+what)
		for at, each := range obstacles[:min(len(obstacles), mostShown)] {
			r.line("", "", each.name+": "+each.problem)
			if at+1 == min(len(obstacles), mostShown) || obstacles[at+1].fix != each.fix {
				r.line("", "", "  Fix: "+each.fix)
			}
		}
		if len(obstacles) > mostShown {
			r.line("", "", fmt.Sprintf("and %d more, which check-rotation lists", len(obstacles)-mostShown))
		}
		r.record.Waiting = fmt.Sprintf("%s (%s), before %s", what, obstacles[0].name, stage)
		if err := r.save(ctx); err != nil {
			return err
		}
	}
	return pause(ctx, waitInterval)
}

func (r *Runner) nameLeftBehind(plan Plan, seen observation) {
	seen.withoutAbsent = false
	for _, node := range seen.behind(plan) {
		r.line("", node.Name, "was left out, since it is down: run `credkeeper node readmit` on it when it is back")
	}
}

// line prints one line of progress.
func (r *Runner) line(stage, subject, text string) {
	r.sayMu.Lock()
	defer r.sayMu.Unlock()
	r.Say(strings.TrimRight(fmt.Sprintf("%-9s %-9s %s", stage, subject, text), " "))
}

func abridge(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
