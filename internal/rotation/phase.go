// Package rotation drives the rotation of a root credential through a kubeadm cluster. Each kind of credential, such as
// the cluster's CA in ./clusterca, describes its rotation as a Plan, and a Runner carries out any Plan.
//
// The Runner keeps no place of its own. It looks at the nodes' reports and at the cluster, does the first thing that
// is not done, and looks again. That is also how it resumes, and how it brings along a node that joins or returns.
package rotation

import (
	"context"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// Plan is a rotation, or the way back from a rotation.
type Plan []Phase

// Phase is one stage of a Plan. It is done on the control planes one at a time, then in the cluster's API, and then on
// the workers.
type Phase struct {
	// Step is what each node does, and also the phase's name.
	Step nodestep.Step
	// Help says what the phase achieves.
	Help string
	// Gate is nil if nothing can break.
	Gate              *Gate
	ControlPlanesOnly bool
	// Only, if set, names the one node that takes part.
	Only string
	// Unmet says what a node still lacks of the phase, or returns "". A later phase must not make it unmet again.
	Unmet func(*nodereport.Report) string
	// Request returns what a node needs for the step.
	Request func(*Node) (nodestep.Request, error)
	// Cluster is nil if the phase changes only nodes.
	Cluster *ClusterWork
	// Proof, if set, must pass after each control plane's step, and after the work in the cluster.
	Proof func(context.Context) check.Report
	// EndsLockout is set for a phase that must work while workers are locked out. It waits only for a node
	// whose report shows that the phase would lock it out.
	EndsLockout bool
}

// Gate stands before a phase that could break something.
type Gate struct {
	Name string
	// Question, if set, is put to the operator once the gate is safe.
	Question string
	Check    func(context.Context) (check.Report, error)
	// NeedsNewReports is set if what the nodes report can change without any step, as their pods' tokens do.
	NeedsNewReports bool
}

// ClusterWork is what a phase changes in the cluster's API.
type ClusterWork struct {
	// Unmet says what is still to do, or returns "".
	Unmet func(context.Context) (string, error)
	Do    func(context.Context) error
}

// Name returns the name by which the operator knows the phase.
func (p Phase) Name() string { return string(p.Step) }

// Covers reports whether a node takes part in the phase.
func (p Phase) Covers(node *Node) bool {
	return (node.ControlPlane || !p.ControlPlanesOnly) && (p.Only == "" || p.Only == node.Name)
}

// Lack says what a node is not known to have of the phase, or returns "".
func (p Phase) Lack(node *Node) string {
	switch {
	case !p.Covers(node):
		return ""
	case node.Report == nil:
		return "it has not reported"
	}
	return p.Unmet(node.Report)
}

// Covers reports whether a node takes part in any phase.
func (p Plan) Covers(node *Node) bool {
	return slices.ContainsFunc(p, func(phase Phase) bool { return phase.Covers(node) })
}

// Index returns the place of a phase in the plan, or -1.
func (p Plan) Index(name string) int {
	for at, phase := range p {
		if phase.Name() == name {
			return at
		}
	}
	return -1
}
