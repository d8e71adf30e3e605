package kubeadmnode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// stepRun is one run of one step.
type stepRun struct {
	*Node
	nodestep.Move
	request nodestep.Request
	// say tells the operator what is being done.
	say func(string)
	// found and report are the node as it was before the step.
	found  *survey
	report *nodereport.Report
	edits  *edits
}

// planners has, for each step, the function that puts the step's changes into stepRun.edits.
func planners() map[nodestep.Step]func(*stepRun, context.Context) error {
	return map[nodestep.Step]func(*stepRun, context.Context) error{
		nodestep.Trust:   (*stepRun).planTrust,
		nodestep.Serve:   (*stepRun).planServe,
		nodestep.Sign:    (*stepRun).planSign,
		nodestep.Renew:   (*stepRun).planRenew,
		nodestep.Drop:    (*stepRun).planDrop,
		nodestep.CleanUp: (*stepRun).planCleanUp,
	}
}

// CheckName fails if the kubelet's certificate shows this to be another node than the one that a request is for.
func (n *Node) CheckName(wanted string) error {
	if name := n.Report("").Node; name != "" && name != wanted {
		return fmt.Errorf("the request is for the node %s, and this is %s: run it there", wanted, name)
	}
	return nil
}

// RunStep does one step of a rotation, and restarts what has to see its changes. It changes only what is not yet as
// the step leaves it, so it can be run again after any failure.
func (n *Node) RunStep(ctx context.Context, step nodestep.Step, request nodestep.Request, say func(string)) error {
	if step == nodestep.Report {
		return nil
	}
	move, err := request.Move()
	if err != nil {
		return err
	}
	unlock, err := n.lock()
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := n.finishJournal(); err != nil {
		return err
	}

	run := &stepRun{Node: n, Move: move, request: request, say: say, edits: &edits{root: n.root}}
	run.found, run.report = n.survey(request.Node)
	if len(move.Bundles(run.report)) == 0 {
		return errors.New("no file of this node has either CA of the rotation, so it is a node of another cluster")
	}
	if err := planners()[step](run, ctx); err != nil {
		return err
	}
	if err := run.commitAndRestart(ctx); err != nil {
		return err
	}
	return run.conclude(ctx, step)
}

// Resume makes the changes that an interrupted step has left unmade. It needs no request, and so no driver: a power
// cut between a key and its certificate keeps the API server from starting, and that may be the only one.
// It returns the files that it has spared, since someone has edited them after the interruption.
func (n *Node) Resume() (wasInterrupted bool, spared []string, err error) {
	unlock, err := n.lock()
	if err != nil {
		return false, nil, err
	}
	defer unlock()
	wasInterrupted = n.root.mayExist(journalFile)
	spared, err = n.finishJournal()
	return wasInterrupted, spared, err
}

// lock keeps two steps from running at once. It locks a directory, so that it leaves no file behind.
func (n *Node) lock() (unlock func(), err error) {
	dir, err := os.Open(n.root.local(n.root.target(kubernetesDir)))
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = dir.Close() }
	if err := tryLock(dir); err != nil {
		unlock()
		return nil, fmt.Errorf("another step is running on this node (%w): wait for it to end", err)
	}
	return unlock, nil
}

func (r *stepRun) commitAndRestart(ctx context.Context) error {
	written := r.now()
	if err := r.commit(r.request.Rotation, r.edits.changes); err != nil {
		return err
	}
	for _, made := range r.edits.changes {
		r.say("changed " + made.Path)
	}
	return r.restartStale(ctx, written)
}

// conclude does what must come last, and makes sure that the step has had its effect.
func (r *stepRun) conclude(ctx context.Context, step nodestep.Step) error {
	switch step {
	case nodestep.Serve:
		if err := r.awaitAPIServer(ctx, r.To); err != nil {
			return err
		}
	case nodestep.Drop:
		if err := r.awaitRefusal(ctx); err != nil {
			return err
		}
	case nodestep.CleanUp:
		if err := r.apply(change{Path: stateDir}); err != nil {
			return err
		}
	default:
	}
	if lack := r.Unmet(step, r.Report(r.request.Node)); lack != "" {
		return fmt.Errorf("the step has run, and yet %s: look for another tool that edits the node's files", lack)
	}
	return nil
}

const (
	// patience is how long a step waits for any one thing, such as the kubelet's back-off before it starts a container.
	patience     = 6 * time.Minute
	pollInterval = 500 * time.Millisecond
)

// await repeats an attempt until that returns nil. After limit it returns the attempt's last error.
func await(ctx context.Context, limit time.Duration, attempt func() error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pollInterval):
		}
	}
}
