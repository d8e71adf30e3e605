package accountkey

import (
	"cmp"
	"context"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// This file keeps the time of the switch in the record. The checks would go by the API servers' last start, and so
// would have every workload restarted again after any later restart of a server.

const notedSwitch = "switched"

// switching has each step of a phase forget that time.
func (r Rotation) switching(phase rotation.Phase) rotation.Phase {
	requestFor := phase.Request
	phase.Request = func(node *rotation.Node) (nodestep.Request, error) {
		delete(r.Record.Noted, notedSwitch)
		return requestFor(node)
	}
	return phase
}

// gateAfterSwitch returns a gate that notes the time of the switch, if that has not been noted yet.
func (r Rotation) gateAfterSwitch(step check.Step, question string) *rotation.Gate {
	gate := r.Gate(step, question)
	gate.Check = func(ctx context.Context) (check.Report, error) {
		asked := r.QuestionBefore(step)
		var err error
		if asked.SwitchedAt, err = r.switchTime(ctx); err != nil {
			return check.Report{}, err
		}
		return r.Ask(ctx, asked), nil
	}
	return gate
}

// switchTime must not be called before all control planes have reported that they sign with the new key.
func (r Rotation) switchTime(ctx context.Context) (last time.Time, err error) {
	if noted, err := time.Parse(time.RFC3339, r.Record.Noted[notedSwitch]); err == nil {
		return noted, nil
	}
	nodes, err := r.Cluster.Nodes(ctx)
	if err != nil {
		return last, err
	}
	for _, node := range nodes {
		if !node.ControlPlane || node.Report == nil {
			continue
		}
		for _, pod := range node.Report.StaticPods {
			// A server that does not run has stopped before its node's report.
			started := node.Report.ServerTime(cmp.Or(pod.Started, node.Report.Taken))
			if pod.Name == "kube-system/kube-apiserver" && started.After(last) {
				last = started
			}
		}
	}
	// A node's time is converted only to within a second, and the record keeps whole seconds.
	last = last.Add(2 * time.Second).Truncate(time.Second)
	r.Record.Note(notedSwitch, last.UTC().Format(time.RFC3339))
	return last, nil
}
