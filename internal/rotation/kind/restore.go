package kind

import (
	"context"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
)

// This file mends what a restore of etcd does to a rotation: the record and the ConfigMaps go back in time, and the
// nodes' files do not.

// Reconcile brings the record up to what the control planes show. It reports false if they all show that the
// rotation is not under way, because it has never changed any of them or has long been over.
func Reconcile(k Rotation, controlPlanes []*rotation.Node) (isUnderWay bool, err error) {
	r := k.Common()
	if r.Record.Reached == string(nodestep.CleanUp) || r.Record.Passed == string(nodestep.CleanUp) {
		return true, nil // The clean-up removes all that a node could show.
	}
	if r.Dir.RecordFrom(controlPlanes) == nil {
		return slices.ContainsFunc(controlPlanes, func(node *rotation.Node) bool { return !node.Fresh }), nil
	}
	back, err := nodestep.Request{
		Kind: r.Kind, Rotation: r.Record.ID, From: r.Dir.New.DER(), To: r.Dir.Old.DER(),
	}.Goal()
	if err != nil {
		return false, err
	}
	forward := k.Forward()
	reach := func(step nodestep.Step) {
		if !r.Reached(forward, step) {
			r.Record.Reached = string(step)
		}
	}
	reach(nodestep.Trust)
	for _, node := range controlPlanes {
		if !node.Fresh || r.Kind.KeyIn(node.Report) != r.Dir.New.Hash() {
			continue
		}
		reach(nodestep.Sign)
		if back.LacksTrust(node.Report) {
			reach(nodestep.Drop)
		}
	}
	return true, nil
}

// RecordIfRolledBack returns a record if a rotation is over on the nodes, and the cluster's API has the old credential
// again. With that record the plan makes only its changes in the API. Otherwise it returns nil.
func RecordIfRolledBack(ctx context.Context, k Rotation) (*rotation.Record, error) {
	r := k.Common()
	record := r.Dir.Record()
	record.Reached, record.Passed = string(nodestep.CleanUp), string(nodestep.CleanUp)
	r.Record = record
	defer func() { r.Record = nil }()
	plan, err := Plan(k)
	for _, phase := range plan {
		if phase.Cluster == nil {
			continue
		}
		if unmet, err := phase.Cluster.Unmet(ctx); unmet != "" || err != nil {
			return record, err
		}
	}
	return nil, err
}
