package rotation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// This file has nodes do a step, several at once, and stops at the first node that fails.

// job is one step on one node.
type job struct {
	node    *Node
	step    nodestep.Step
	request nodestep.Request
}

// executor gets a job done on its node.
type executor interface {
	// run returns errNodeDown if the node has gone down meanwhile.
	run(context.Context, job) error
}

var errNodeDown = errors.New("the node is down")

// command returns the job's command line.
func (j job) command() []string {
	return []string{"node", "step", string(j.step), "--request=" + j.request.Encode()}
}

// isShownBy reports whether a node, as it is seen later, has published the job's outcome.
func (j job) isShownBy(later *Node) bool {
	if !hasReportedSince(j.node, later) {
		return false
	}
	return j.step == nodestep.Report || (later.Report.Step != nil && later.Report.Step.Name == string(j.step))
}

// reportsAtOnce is how many nodes report at once. A report restarts nothing, so --parallel need not hold it back.
const reportsAtOnce = 20

func (r *Runner) refresh(ctx context.Context, phase Phase, nodes []*Node) error {
	r.line("report", "", Abridge(nodes))
	return r.onEach(ctx, phase, nodes, max(r.Parallel, reportsAtOnce), func(node *Node) error {
		return r.executor.run(ctx, job{
			node:    node,
			step:    nodestep.Report,
			request: nodestep.Request{Version: r.Version, Node: node.Name},
		})
	})
}

func hasReportedSince(earlier, later *Node) bool {
	return later.Report != nil && (earlier.Report == nil || !later.Report.Taken.Equal(earlier.Report.Taken))
}

func (r *Runner) runStep(ctx context.Context, phase Phase, nodes []*Node) error {
	return r.onEach(ctx, phase, nodes, r.Parallel, func(node *Node) error {
		began := time.Now()
		request, err := phase.Request(node)
		if err != nil {
			return err
		}
		request.Version, request.Node, request.Rotation = r.Version, node.Name, r.record.ID
		before := r.cluster.healthOf(ctx, node)
		isRepeat, err := r.noteUnproven(ctx, phase, node)
		if err != nil {
			return err
		}
		// The earlier try may be why the node is not Ready.
		before.ready = before.ready || isRepeat
		r.line(phase.Name(), node.Name, cmp.Or(phase.Lack(node), "it has not been shown to work after this step"))

		approving, stopApproving := context.WithCancel(ctx)
		var approver sync.WaitGroup
		if phase.Step == nodestep.Renew {
			approver.Go(func() { r.approveRequests(approving, node) })
		}
		err = r.executor.run(ctx, job{node: node, step: phase.Step, request: request})
		stopApproving()
		approver.Wait()
		if err == nil {
			err = r.cluster.prove(ctx, phase, node, before)
		}
		if err == nil && node.ControlPlane {
			err = r.awaitProof(ctx, phase)
		}
		if err == nil {
			err = r.noteProven(ctx, node)
		}
		if err == nil {
			r.line(phase.Name(), node.Name, fmt.Sprintf("done in %v", time.Since(began).Round(time.Second)))
		}
		return err
	})
}

// onEach calls do for each node, for a few at once. After a failure it lets those finish that have begun.
func (r *Runner) onEach(ctx context.Context, phase Phase, nodes []*Node, atOnce int, do func(*Node) error) error {
	if r.Manual {
		atOnce = len(nodes) // The operator sets the pace.
	}
	errs := make([]error, len(nodes))
	slots := make(chan struct{}, atOnce)
	var failed atomic.Bool
	var running sync.WaitGroup
	for at, node := range nodes {
		slots <- struct{}{}
		if failed.Load() || ctx.Err() != nil {
			break
		}
		running.Go(func() {
			errs[at] = do(node)
			if errs[at] != nil && !errors.Is(errs[at], errNodeDown) && !r.mayExcuse(phase, node) {
				failed.Store(true)
			}
			<-slots
		})
	}
	running.Wait()

	for at, node := range nodes {
		switch {
		case errs[at] == nil || ctx.Err() != nil:
		case errors.Is(errs[at], errNodeDown):
			r.line(phase.Name(), node.Name, "is down, and will be brought along when it is back")
			errs[at] = nil
		case r.mayExcuse(phase, node):
			r.line(phase.Name(), node.Name, "is left for later, since it may be locked out: "+errs[at].Error())
			r.lockedOut.Insert(node.Name)
			r.excused.Insert(node.Name)
			errs[at] = nil
		default:
			errs[at] = fmt.Errorf("%s: %w", node.Name, errs[at])
		}
	}
	return cmp.Or(context.Cause(ctx), errors.Join(errs...))
}

// mayExcuse reports whether a node's failure may be due to the lockout that a phase is there to end.
func (r *Runner) mayExcuse(phase Phase, node *Node) bool {
	return phase.EndsLockout && !node.ControlPlane && !r.excused.Has(node.Name)
}

// manualExecutor prints a job's command, and waits for the node's report to show that somebody has run it.
type manualExecutor struct{ *Runner }

func (m manualExecutor) run(ctx context.Context, j job) error {
	m.line(string(j.step), j.node.Name, "run as root on the node: credkeeper "+strings.Join(j.command(), " "))
	for {
		later, err := m.cluster.node(ctx, j.node.Name)
		switch {
		case err != nil: // The step may be restarting the API server.
		case j.isShownBy(later) && j.step != nodestep.Report && later.Report.Step.Failed:
			return errors.New("its step has failed: see what that printed on the node, and run this again")
		case j.isShownBy(later):
			return nil
		// A control plane's kubelet may be silent while the step restarts its API server.
		case later.Down && (!later.ControlPlane || j.step == nodestep.Report):
			return errNodeDown
		}
		if err := pause(ctx, waitInterval); err != nil {
			return err
		}
	}
}
