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
	goal    nodestep.Goal
	request nodestep.Request
	// say tells the operator what is being done.
	say func(string)
	// found and report are the node as it was before the step.
	found  *survey
	report *nodereport.Report
	edits  *edits
}

// kindOfWork is what differs between the steps for a CA and those for the service-account key.
type kindOfWork interface {
	// plan puts the step's changes into stepRun.edits.
	plan(context.Context, nodestep.Step) error
	// conclude does what must follow those changes and the restarts.
	conclude(context.Context, nodestep.Step) error
}

var errNoSuchStep = errors.New("the request's rotation has no such step: copy the whole command that the driver prints")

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
	goal, err := request.Goal()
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

	run := &stepRun{Node: n, goal: goal, request: request, say: say, edits: &edits{root: n.root}}
	run.found, run.report = n.survey(request.Node)
	var work kindOfWork
	switch move := goal.(type) {
	case nodestep.Move:
		work = caRun{run, move}
	case nodestep.KeyMove:
		work = keyRun{run, move}
	}
	if err := work.plan(ctx, step); err != nil {
		return err
	}
	if err := run.commitAndRestart(ctx); err != nil {
		return err
	}
	if err := work.conclude(ctx, step); err != nil {
		return err
	}
	if step == nodestep.CleanUp {
		if err := n.apply(change{Path: stateDir}); err != nil {
			return err
		}
	}
	if lack := goal.Unmet(step, n.Report(request.Node)); lack != "" {
		return fmt.Errorf("the step has run, and yet %s: look for another tool that edits the node's files", lack)
	}
	return nil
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
