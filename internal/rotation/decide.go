package rotation

import "slices"

// observation is all that the next move depends on.
type observation struct {
	nodes []*Node
	// clusterUnmet has, by the name of a phase, what the cluster's API lacks of that phase.
	clusterUnmet map[string]string
	// passed is the last phase whose gate has ever been passed in this direction.
	passed string
	// open is the phase whose gate has been passed in this run, with no work on an earlier phase since.
	open string
	// withoutAbsent is set if the operator has waived the nodes that are down.
	withoutAbsent bool
}

type action int

const (
	// finish means that nothing is left to do.
	finish action = iota
	// refresh has the nodes report.
	refresh
	// runStep has the nodes do the phase's step.
	runStep
	changeCluster
	// checkGate runs the phase's gate. The gate stays shut for any nodes of the decision, which are down and behind.
	checkGate
	// awaitNodes waits for nodes that are down.
	awaitNodes
)

type decision struct {
	action action
	// phase is an index of the plan.
	phase int
	nodes []*Node
}

// decide returns the next move. It is a pure function, so that any order of events can be tried on it.
func decide(plan Plan, seen observation) decision {
	for at := range plan {
		if next, hasWork := decidePhase(plan, at, seen); hasWork {
			return next
		}
	}
	if behind := seen.behind(plan); len(behind) > 0 {
		return decision{action: awaitNodes, phase: len(plan) - 1, nodes: behind}
	}
	return decision{action: finish}
}

func decidePhase(plan Plan, at int, seen observation) (next decision, hasWork bool) {
	phase := plan[at]
	work, hasWork := seen.workIn(phase)
	work.phase = at
	if !hasWork || work.action == refresh {
		return work, hasWork
	}
	if !phase.EndsLockout {
		// Each step on a control plane takes it out of service for a moment, and another must be there meanwhile.
		if down := seen.where(func(n *Node) bool { return n.ControlPlane && n.Down }); len(down) > 0 {
			return decision{action: awaitNodes, phase: at, nodes: down}, true
		}
	}
	behind := seen.behind(plan[:at])
	switch {
	case phase.EndsLockout:
		// A node without a report may be among those that are locked out. One that is known to be behind would be next.
		behind = nodesWhere(behind, func(n *Node) bool { return n.Report != nil })
	case phase.Gate == nil:
		return work, true
	}
	if phase.Gate != nil && seen.open != phase.Name() && !seen.hasBegun(plan, at) {
		if stale := seen.where(func(n *Node) bool { return !n.Down && !n.Fresh }); len(stale) > 0 {
			return decision{action: refresh, phase: at, nodes: stale}, true
		}
		return decision{action: checkGate, phase: at, nodes: behind}, true
	}
	if len(behind) > 0 {
		return decision{action: awaitNodes, phase: at, nodes: behind}, true
	}
	return work, true
}

// workIn returns the first thing that is left of a phase, among the nodes that are up.
func (o observation) workIn(phase Phase) (work decision, hasWork bool) {
	for _, controlPlanes := range []bool{true, false} {
		group := o.where(func(n *Node) bool { return n.ControlPlane == controlPlanes && !n.Down && phase.Covers(n) })
		if stale := nodesWhere(group, func(n *Node) bool { return !n.Fresh }); len(stale) > 0 {
			return decision{action: refresh, nodes: stale}, true
		}
		pending := nodesWhere(group, func(n *Node) bool { return phase.Lack(n) != "" })
		switch {
		case len(pending) > 0 && controlPlanes:
			return decision{action: runStep, nodes: pending[:1]}, true
		case len(pending) > 0:
			return decision{action: runStep, nodes: pending}, true
		case controlPlanes && o.clusterUnmet[phase.Name()] != "":
			return decision{action: changeCluster}, true
		}
	}
	return decision{}, false
}

// hasBegun reports whether a phase is past its gate. A gate cannot be asked again then, since it would take the
// phase's own changes for faults. That the gate was once passed is not enough: it may have been a week ago.
func (o observation) hasBegun(plan Plan, at int) bool {
	isDone := func(n *Node) bool { return n.ControlPlane && plan[at].Lack(n) == "" }
	return plan.Index(o.passed) >= at && slices.ContainsFunc(o.nodes, isDone)
}

// behind returns the nodes that are down, and that are not known to have done some phases.
func (o observation) behind(phases Plan) []*Node {
	if o.withoutAbsent {
		return nil
	}
	return o.where(func(n *Node) bool {
		return n.Down && slices.ContainsFunc(phases, func(phase Phase) bool { return phase.Lack(n) != "" })
	})
}

func (o observation) where(selected func(*Node) bool) []*Node { return nodesWhere(o.nodes, selected) }

func nodesWhere(nodes []*Node, selected func(*Node) bool) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !selected(n) })
}
