package rotation

import (
	"context"
	"slices"
	"strings"
)

// This file keeps a node from being passed over because its files are right, when it was never shown to work.
// A report shows the files. That the node failed afterwards, or that its driver was killed, is only in the record.

// unprovenStep names one step on one node in Record.Unproven.
func unprovenStep(phase Phase, node *Node) string { return phase.Name() + "/" + node.Name }

// noteUnproven records that a node is about to do a step, and reports whether an earlier try was never proven.
func (r *Runner) noteUnproven(ctx context.Context, phase Phase, node *Node) (isRepeat bool, err error) {
	r.recordMu.Lock()
	defer r.recordMu.Unlock()
	isRepeat = slices.Contains(r.record.Unproven, unprovenStep(phase, node))
	if !isRepeat {
		r.record.Unproven = append(r.record.Unproven, unprovenStep(phase, node))
	}
	return isRepeat, r.save(ctx)
}

// noteProven takes back all that noteUnproven has recorded of a node.
func (r *Runner) noteProven(ctx context.Context, node *Node) error {
	r.recordMu.Lock()
	defer r.recordMu.Unlock()
	r.record.Unproven = slices.DeleteFunc(r.record.Unproven, func(step string) bool {
		return strings.HasSuffix(step, "/"+node.Name)
	})
	return r.save(ctx)
}

// unprovenIn returns a step whose changes a node has, and after which that node was not shown to work.
// Doing that step again changes nothing, and ends with the proof.
func (r *Runner) unprovenIn(plan Plan, seen observation) (next decision, exists bool) {
	for at, phase := range plan {
		nodes := seen.where(func(n *Node) bool {
			return !n.Down && n.Fresh && phase.Lack(n) == "" &&
				slices.Contains(r.record.Unproven, unprovenStep(phase, n))
		})
		if len(nodes) > 0 {
			return decision{action: runStep, phase: at, nodes: nodes[:1]}, true
		}
	}
	return decision{}, false
}
