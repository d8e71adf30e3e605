package rotation

import (
	"context"
	"time"
)

// This file looks at the nodes and at the cluster, and tells which reports are recent enough to act on.

// requireReportsWithin makes older reports count as stale from now on.
func (r *Runner) requireReportsWithin(ctx context.Context, age time.Duration) error {
	now, err := r.now(ctx)
	// The clocks of the driver and of a node each agree with the API server's only to within a second.
	if since := now.Add(-age - 2*time.Second); since.After(r.since) {
		r.since = since
	}
	return err
}

// requireNewReports makes all reports so far count as stale.
func (r *Runner) requireNewReports(ctx context.Context) (err error) {
	if r.since, err = r.now(ctx); err != nil {
		return err
	}
	// The next report must count as later, even though its time is right only to within a second.
	return pause(ctx, 2*time.Second)
}

func (r *Runner) now(ctx context.Context) (time.Time, error) {
	return persistently(ctx, func() (time.Time, error) { return r.cluster.Now(ctx) })
}

// observeNodes returns the nodes that take part in a plan.
func (r *Runner) observeNodes(ctx context.Context, plan Plan) ([]*Node, error) {
	nodes, err := r.cluster.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	now, err := r.now(ctx)
	r.down = nodesWhere(nodes, func(n *Node) bool { return n.Down })
	for _, node := range nodes {
		if node.Down {
			r.lastDown[node.Name] = now.Add(-2 * time.Second)
		}
		node.Down = node.Down || r.lockedOut.Has(node.Name)
		report := node.Report
		node.Fresh = report != nil && report.Published.After(r.since) && report.Published.After(r.lastDown[node.Name])
	}
	return nodesWhere(nodes, plan.Covers), err
}

// Survey returns the nodes that take part in a plan, once those that are up have reported. It changes no node.
func (r *Runner) Survey(ctx context.Context, plan Plan) ([]*Node, error) {
	for {
		nodes, err := r.observeNodes(ctx, plan)
		stale := nodesWhere(nodes, func(n *Node) bool { return !n.Down && !n.Fresh })
		if err != nil || len(stale) == 0 {
			return nodes, err
		}
		if err := r.refresh(ctx, Phase{}, stale); err != nil {
			return nil, err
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
	seen.nodes, err = r.observeNodes(ctx, plan)
	return seen, err
}
