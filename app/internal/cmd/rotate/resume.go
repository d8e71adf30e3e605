package rotate

import (
	"context"
	"errors"
	"fmt"

	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// This file finds out where one rotation stands, from its record and from the nodes.

// resume sets the record to go on with. It leaves that nil if there is nothing to do, and has then said so.
func (d *driver) resume(ctx context.Context, runner *rotation.Runner, k kind.Rotation) error {
	run := k.Common()
	// Another driver may have been at work until this one got the Lease.
	underWay, err := d.readRecord(ctx)
	if err != nil {
		return err
	}
	if underWay != nil && underWay != k {
		return errors.New("another driver has begun a rotation meanwhile: run this command again")
	}
	var nodes []*rotation.Node
	if underWay != nil {
		if nodes, err = d.checkRecord(ctx, runner, k); err != nil {
			return err
		}
	}
	if run.Record == nil {
		if nodes, err = runner.Survey(ctx, k.Forward()); err != nil {
			return err
		}
		if run.Record, err = d.newRecord(ctx, k, nodes); err != nil || run.Record == nil {
			return err
		}
	}
	d.unhealthy = nil // It was so before this rotation, whose steps prove each node.
	run.Record.Turn(d.undo)
	question, err := k.Begin(ctx, nodes)
	if err == nil && question != "" && d.settings.Confirm != nil {
		err = d.settings.Confirm(ctx, question)
	}
	return err
}

// checkRecord compares the record with the control planes, and returns those. It leaves the workers alone, since they
// may be locked out.
func (d *driver) checkRecord(ctx context.Context, runner *rotation.Runner, k kind.Rotation) ([]*rotation.Node, error) {
	controlPlanes, err := runner.Survey(ctx, rotation.Plan{{ControlPlanesOnly: true}})
	if err != nil {
		return nil, err
	}
	isUnderWay, err := kind.Reconcile(k, controlPlanes)
	if err == nil && !isUnderWay {
		k.Common().Record = nil
		err = runner.Forget(ctx)
	}
	return controlPlanes, err
}

// newRecord returns the record for a cluster that has none, or nil if there is nothing to do.
func (d *driver) newRecord(ctx context.Context, k kind.Rotation, nodes []*rotation.Node) (*rotation.Record, error) {
	run := k.Common()
	if record := run.Dir.RecordFrom(nodes); record != nil {
		return record, nil
	}
	title := run.Kind.Title()
	present, err := k.Present(ctx, nodes)
	switch {
	case err != nil:
		return nil, err
	case present.SameKey(run.Dir.New.Root) && d.undo:
		return nil, errors.New("--undo: the rotation is over, and the old key is gone from the nodes")
	case present.SameKey(run.Dir.New.Root):
		record, err := kind.RecordIfRolledBack(ctx, k)
		if record != nil {
			d.say("The nodes have the new %s, and the API has the old one again, as after a restore.", title)
		} else if err == nil {
			d.say("The %s is already the new one from %s. To rotate again, name another --dir.", title, run.Dir)
		}
		return record, err
	case !present.SameKey(run.Dir.Old):
		return nil, fmt.Errorf("--dir: %s is for another %s than this cluster's: name an empty directory",
			run.Dir, title)
	case d.undo:
		d.say("The old %s is in place, so there is nothing to undo.", title)
		return nil, nil
	}
	if err := errors.Join(d.unhealthy, kind.CheckNoOtherRotation(nodes)); err != nil {
		return nil, err
	}
	d.say("Rotating the %s from %s to %s.", title, run.Dir.Old, run.Dir.New.Root)
	d.sayEach(d.notes[k])
	return run.Dir.Record(), nil
}
