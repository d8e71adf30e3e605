// Package kind has what the rotations of all four root credentials share: the directory with the new credential,
// the making of phases and gates, and the way back. Each kind has a package of its own beside this one.
package kind

import (
	"context"
	"fmt"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// Rotation is the rotation of one kind of root credential. A kind embeds *Run, and overrides what it must.
type Rotation interface {
	// Common returns the embedded Run.
	Common() *Run
	// Forward returns the phases. They can be shown at any time, and run once Plan has been called.
	Forward() rotation.Plan
	// Back returns the phases that undo the forward phases, as far as the record has reached.
	Back(forward rotation.Plan) rotation.Plan

	// Check refuses what the API alone shows to be in the way. Its notes tell the operator what to expect.
	Check(context.Context, *rotation.Kubeadm) (notes []string, err error)
	// Present returns the credential that the control planes have now, going by their reports.
	// It fails with each reason why a rotation of that credential could not be finished.
	Present(context.Context, []*rotation.Node) (pki.Root, error)
	// Prepare fills the directory. If given is nil, it makes a new credential like the present one.
	Prepare(present pki.Root, given *Next, now time.Time) error
	// Begin is called in each run, before any change. It may return a question that the operator must agree to.
	Begin(context.Context, []*rotation.Node) (question string, err error)
	// Conclude is called after the last phase, and returns what to tell the operator.
	Conclude(context.Context) (notes []string, err error)
}

// Run is what the phases of one rotation work with. To show a plan or its state, Kind, Record and Cluster are enough.
type Run struct {
	Kind    nodestep.Kind
	Record  *rotation.Record
	Cluster rotation.Cluster
	Dir     *Dir
	// Question has the operator's options for the gates, which add the step and the credentials.
	Question check.Question
	Clients  check.Clients

	// From and To are set by Plan. In an undo, To is the old credential.
	From, To pki.Root
	goal     nodestep.Goal
}

// Plan returns the phases in the direction that the record gives.
func Plan(k Rotation) (rotation.Plan, error) {
	r := k.Common()
	// A root that cannot be decoded is zero, which Goal refuses.
	r.From, _ = pki.DecodeRoot([]byte(r.Record.Old))
	r.To, _ = pki.DecodeRoot([]byte(r.Record.New))
	if r.Record.Undoing {
		r.From, r.To = r.To, r.From
	}
	var err error
	if r.goal, err = r.request().Goal(); err != nil {
		return nil, fmt.Errorf("the ConfigMap kube-system/%s is damaged: delete it, and run the driver again, "+
			"which restores it from --dir", rotation.ObjectName)
	}
	if r.Record.Undoing {
		return k.Back(k.Forward()), nil
	}
	return k.Forward(), nil
}

// Common implements Rotation.
func (r *Run) Common() *Run { return r }

// Check implements Rotation.
func (r *Run) Check(context.Context, *rotation.Kubeadm) ([]string, error) { return nil, nil }

// Prepare implements Rotation.
func (r *Run) Prepare(present pki.Root, given *Next, now time.Time) error {
	next, err := r.NextAfter(present, given, now)
	if err != nil {
		return err
	}
	return r.Dir.Fill(present, next, nil)
}

// Begin implements Rotation.
func (r *Run) Begin(context.Context, []*rotation.Node) (string, error) { return "", nil }

// Conclude implements Rotation.
func (r *Run) Conclude(context.Context) ([]string, error) { return nil, nil }

// CanUndo is false once the clean-up may have deleted the old private key.
func CanUndo(record *rotation.Record) bool { return record.Reached != string(nodestep.CleanUp) }

// HasChangedNodes reports whether a rotation may have changed a credential on any node.
func HasChangedNodes(record *rotation.Record) bool {
	return record.Reached != "" && record.Reached != string(nodestep.Snapshot)
}
