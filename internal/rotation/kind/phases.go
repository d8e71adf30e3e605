package kind

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// This file makes phases and gates, for either direction.

func (r *Run) request() nodestep.Request {
	return nodestep.Request{
		Kind: r.Kind, Rotation: r.Record.ID, From: r.From.DER(), To: r.To.DER(), Back: r.Record.Undoing,
	}
}

// Phase adds to a phase what all phases have in common.
func (r *Run) Phase(step nodestep.Step, phase rotation.Phase) rotation.Phase {
	phase.Step = step
	phase.Unmet = func(report *nodereport.Report) string { return r.goal.Unmet(step, report) }
	phase.Request = func(node *rotation.Node) (request nodestep.Request, err error) {
		request = r.request()
		// Only a control plane signs, and for an undo it has kept the key.
		if node.ControlPlane && (step == nodestep.Serve || step == nodestep.Sign) && !r.Record.Undoing {
			request.SealedKey, err = r.sealFor(node.Report)
		}
		return request, err
	}
	return phase
}

// sealFor returns the new private key as only one node can read it, or nothing if that node has the key.
func (r *Run) sealFor(report *nodereport.Report) ([]byte, error) {
	state := cmp.Or(report.Rotation, &nodereport.Rotation{})
	switch r.Kind.KeyIn(report) {
	case r.To.Hash():
		return nil, nil
	case "":
		_, keyFile := r.Kind.Files()
		return nil, fmt.Errorf("it has no %s: copy that file from another control plane", keyFile)
	}
	return nodestep.Seal(state.SealingKey, r.Dir.New.KeyPEM, r.From, r.To)
}

// CleanUp returns the last phase of a rotation that changes only the control planes' files.
func (r *Run) CleanUp() rotation.Phase {
	return r.Phase(nodestep.CleanUp, rotation.Phase{
		Help:              "remove the rotation's files, after which there is no way back",
		ControlPlanesOnly: true,
		Gate:              r.Gate(check.Finish, ""),
	})
}

// Gate returns a gate that runs the kind's checks. question may be empty.
func (r *Run) Gate(step check.Step, question string) *rotation.Gate {
	run := func(ctx context.Context) (check.Report, error) { return r.Ask(ctx, r.QuestionBefore(step)), nil }
	return &rotation.Gate{Name: string(step), Question: question, Check: run}
}

// QuestionBefore returns what a gate asks.
func (r *Run) QuestionBefore(step check.Step) check.Question {
	asked := r.Question
	asked.Kind, asked.Before = r.Kind, step
	asked.ExceptDownNodes = slices.Contains(asked.Ignore, "nodes")
	if r.Kind == nodestep.AccountKey {
		asked.NewKey, asked.OldKey = r.To.KeyID(), r.From.KeyID()
	} else {
		asked.NewCA, asked.OldCA = bundle.Read(string(r.To.PEM())), bundle.Read(string(r.From.PEM()))
	}
	return asked
}

// Ask runs the checks. In an undo it corrects their words, since the old credential has had the part of the new.
func (r *Run) Ask(ctx context.Context, asked check.Question) check.Report {
	report := check.Check(ctx, r.Clients, asked)
	if !r.Record.Undoing {
		return report
	}
	for _, result := range report.Checks {
		for at, item := range result.Items {
			result.Items[at].Problem, result.Items[at].Fix = swapNames(item.Problem), swapNames(item.Fix)
		}
	}
	for at, warning := range report.Warnings {
		report.Warnings[at] = swapNames(warning)
	}
	return report
}

var swapNames = strings.NewReplacer(
	"new CA", "old CA", "old CA", "new CA", "new key", "old key", "old key", "new key",
	"without the old", "without the new",
).Replace

// Reached reports whether the rotation has ever begun one of its forward phases.
func (r *Run) Reached(forward rotation.Plan, step nodestep.Step) bool {
	return forward.Index(r.Record.Reached) >= forward.Index(string(step))
}

// Back implements Rotation. It takes the same steps towards the old credential, and in the same order.
// A gate stands only where the forward phases have given it something to guard.
func (r *Run) Back(forward rotation.Plan) (back rotation.Plan) {
	for _, phase := range forward {
		switch phase.Step {
		case nodestep.Snapshot:
			continue
		case nodestep.Sign:
			// Until the drop, everything has trusted the old credential.
			if !r.Reached(forward, nodestep.Drop) {
				phase.Gate = nil
			}
		case nodestep.Reissue, nodestep.Drop:
			if !r.Reached(forward, nodestep.Sign) {
				phase.Gate = nil
			}
		default:
		}
		if phase.Gate != nil {
			phase.Gate.Question = swapNames(phase.Gate.Question)
		}
		// What a proof finds broken may be the reason for the undo, and is mended only by its later phases.
		phase.Help, phase.Proof = swapNames(phase.Help), nil
		back = append(back, phase)
	}
	return back
}
