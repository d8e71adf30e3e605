package rotate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// This file takes each rotation of a command from its beginning, or from wherever it stands, to its end.

func (d *driver) drive(ctx context.Context) error {
	d.settings.ReportsSince = time.Now()
	if d.undo && !slices.ContainsFunc(d.rotations, isPrepared) {
		return fmt.Errorf("--undo: %s holds no rotation: give the --dir with which it was begun", d.dir)
	}
	for pending := slices.Clone(d.rotations); len(pending) > 0; {
		next, err := d.chooseNext(ctx, pending)
		if err != nil {
			return err
		}
		if err := d.rotate(ctx, next); err != nil || d.undo {
			return err
		}
		pending = slices.DeleteFunc(pending, func(each kind.Rotation) bool { return each == next })
	}
	if d.isAll {
		return d.printRemains(ctx)
	}
	return nil
}

func isPrepared(each kind.Rotation) bool { return each.Common().Dir.IsFilled() }

func phasesOf(rotations ...kind.Rotation) (all rotation.Plan) {
	for _, each := range rotations {
		all = append(all, each.Forward()...)
	}
	return all
}

// chooseNext returns the rotation that is under way. If there is none, it prepares all, and returns the first.
// Having every node report also shows that each can run the image.
func (d *driver) chooseNext(ctx context.Context, pending []kind.Rotation) (next kind.Rotation, err error) {
	if next, err = d.readRecord(ctx); next != nil || err != nil {
		return next, err
	}
	hadCA := d.caDir.IsFilled()
	err = rotation.Drive(ctx, d.cluster, d.settings, func(ctx context.Context, runner *rotation.Runner) error {
		nodes, err := runner.Survey(ctx, phasesOf(pending...))
		if err != nil {
			return err
		}
		hasBegun := func(each kind.Rotation) bool { return each.Common().Dir.RecordFrom(nodes) != nil }
		at := slices.IndexFunc(pending, hasBegun)
		next = pending[max(at, 0)]
		switch {
		case at >= 0:
			return nil
		case d.undo && d.isAll:
			return errors.New("--undo: no rotation is under way, and one that is over cannot be undone")
		case d.undo:
			return nil
		}
		return d.prepare(ctx, pending, nodes)
	})
	if err != nil && !slices.ContainsFunc(d.rotations, isPrepared) {
		return nil, errors.Join(err, errors.New("the rotation has not been begun, and no node was changed"))
	}
	if err == nil && d.caDir.IsFilled() != hadCA {
		err = d.connect(ctx) // The driver's clients must trust the CA that has just been made.
	}
	return next, err
}

// prepare fills the directories that are still empty, once it is known that each of the rotations can be finished.
func (d *driver) prepare(ctx context.Context, pending []kind.Rotation, nodes []*rotation.Node) error {
	unprepared := slices.DeleteFunc(slices.Clone(pending), isPrepared)
	present := make([]pki.Root, len(unprepared))
	errs := []error{kind.CheckNoOtherRotation(nodes)}
	if len(unprepared) > 0 {
		errs = append(errs, checkNoneIsOver(pending, nodes))
	}
	for at, each := range unprepared {
		var err error
		present[at], err = each.Present(ctx, nodes)
		errs = append(errs, err)
	}
	now, err := d.cluster.Now(ctx)
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}
	for at, each := range unprepared {
		if err := each.Prepare(present[at], d.given, now); err != nil {
			return err
		}
	}
	return nil
}

// checkNoneIsOver fails if `rotate all` begins in a directory that an earlier command has used. It would take that
// rotation as done, though its key may be among those that have leaked since.
func checkNoneIsOver(pending []kind.Rotation, nodes []*rotation.Node) error {
	for _, each := range pending {
		run := each.Common()
		hasNewKey := func(node *rotation.Node) bool {
			return node.Report != nil && run.Kind.KeyIn(node.Report) == run.Dir.New.Hash()
		}
		if isPrepared(each) && slices.ContainsFunc(nodes, hasNewKey) {
			return fmt.Errorf("--dir: %s has an earlier rotation of the %s: "+
				"name an empty directory to rotate that again, or pass --skip=%s", run.Dir, run.Kind.Title(), run.Kind)
		}
	}
	return nil
}

// rotate carries out one rotation, or its undo.
func (d *driver) rotate(ctx context.Context, k kind.Rotation) error {
	run, began := k.Common(), time.Now()
	err := rotation.Drive(ctx, d.cluster, d.settings, func(ctx context.Context, runner *rotation.Runner) error {
		if err := d.resume(ctx, runner, k); err != nil || run.Record == nil {
			return err
		}
		plan, err := kind.Plan(k)
		if err != nil {
			return err
		}
		return runner.Run(ctx, run.Record, plan)
	})
	switch {
	case err != nil && run.Record != nil && run.Record.Reached != "":
		return errors.Join(err, errors.New("the rotation is not over: run the same command to go on"))
	case err != nil || run.Record == nil:
		return err
	}
	notes, err := k.Conclude(ctx)
	if err != nil {
		return err
	}
	took := time.Since(began).Round(time.Second)
	if d.undo {
		d.say("The old %s is back, after %v.", run.Kind.Title(), took)
	} else {
		d.say("The %s is rotated, after %v. The cluster refuses what the old %s has signed.",
			run.Kind.Title(), took, run.Kind.Noun())
		notes = append(notes, fmt.Sprintf("%s has the new private key: keep it safe, or delete it.", run.Dir))
	}
	d.sayEach(notes)
	return nil
}

// printRemains says what the inventory still finds of the credentials that have been replaced.
func (d *driver) printRemains(ctx context.Context) error {
	var replaced []pki.Root
	for _, each := range d.rotations {
		replaced = append(replaced, each.Common().Dir.Old)
	}
	clients := d.rotations[0].Common().Clients.Clients
	remains, err := kind.Remains(ctx, clients, d.question.KubeconfigFiles, replaced)
	if len(remains) > 0 {
		d.say("The inventory still finds these of the old keys. Replace or delete each:")
	}
	for _, credential := range remains {
		d.say("  %s: %s %s", credential.Location, credential.Kind, credential.Identity)
	}
	if err != nil {
		return fmt.Errorf("the rotations are over, but the inventory is incomplete: %w: run this command again", err)
	}
	if len(remains) == 0 {
		d.say("The inventory finds nothing of the old keys.")
	}
	return nil
}

func (d *driver) say(format string, args ...any) { cli.Say(d.env.Out, format, args...) }

func (d *driver) sayEach(lines []string) {
	for _, line := range lines {
		d.say("%s", line)
	}
}
