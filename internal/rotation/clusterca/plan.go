// Package clusterca is the rotation of a kubeadm cluster's CA: its phases, what they change in the cluster's API,
// and the directory in which the driver keeps the new CA and its own credentials.
package clusterca

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// Kind is this rotation's name in a rotation.Record.
const Kind = "ca"

// Rotation is what the phases work with. To show a plan or its state, Record and Cluster are enough.
type Rotation struct {
	Record  *rotation.Record
	Cluster rotation.Cluster
	// Source is nil if kube-controller-manager publishes the root CA.
	Source *Source
	Dir    *Dir
	Access *Access
	// Question has the operator's options for the gates, which add the step and the CAs.
	Question check.Question
	Clients  check.Clients

	move nodestep.Move
}

// Plan returns the phases in the direction that the record gives.
func (r *Rotation) Plan() (rotation.Plan, error) {
	oldCA, newCA := bundle.Read(r.Record.Old), bundle.Read(r.Record.New)
	if oldCA == nil || newCA == nil {
		return nil, fmt.Errorf("the ConfigMap kube-system/%s is damaged: delete it, and run the driver again, "+
			"which restores it from --dir", rotation.ObjectName)
	}
	r.move = nodestep.Move{From: oldCA.Certificates[0], To: newCA.Certificates[0]}
	if !r.Record.Undoing {
		return r.forward(), nil
	}
	r.move = r.move.Reversed()
	return r.back(), nil
}

// Outline returns the phases of a rotation that has not been begun. They can be shown, and not run.
func Outline() rotation.Plan { return new(Rotation).forward() }

func (r *Rotation) forward() rotation.Plan {
	return rotation.Plan{
		r.phase(nodestep.Trust, rotation.Phase{
			Help:    "trust both CAs, and publish both to pods and to nodes that join",
			Cluster: r.publishing(r.addition),
		}),
		r.phase(nodestep.Serve, rotation.Phase{
			Help:              "give the API servers certificates from the new CA",
			ControlPlanesOnly: true,
			Gate: r.gate(check.Switch, "Whatever does not trust the new CA will be locked out, "+
				"such as a kubeconfig on a laptop. Switch the API servers?"),
		}),
		r.phase(nodestep.Sign, rotation.Phase{
			Help:              "sign with the new CA, and renew the control plane's client certificates",
			ControlPlanesOnly: true,
		}),
		r.phase(nodestep.Renew, rotation.Phase{Help: "renew the kubelets' certificates"}),
		r.phase(nodestep.Drop, rotation.Phase{
			Help:    "stop trusting and publishing the old CA",
			Cluster: r.publishing(r.removal),
			Gate: r.gate(check.Drop, "Every client certificate from the old CA will be refused, "+
				"such as a copy of admin.conf. Drop the old CA?"),
		}),
		r.cleanUp(),
	}
}

// back undoes the phases that have been begun. It takes the same steps towards the old CA, and in the same order,
// which is not the reverse order: the API servers go back before any worker is asked for anything.
func (r *Rotation) back() rotation.Plan {
	forward := r.forward()
	reached := func(step nodestep.Step) bool { return forward.Index(r.Record.Reached) >= forward.Index(string(step)) }

	serve := r.phase(nodestep.Serve, rotation.Phase{
		Help:              "give the API servers certificates from the old CA again",
		ControlPlanesOnly: true,
		EndsLockout:       true,
	})
	// Until the drop everything has trusted the old CA, but for a control plane that has joined in mid-rotation.
	trust := r.phase(nodestep.Trust, rotation.Phase{
		Help:              "trust the old CA on any control plane that has joined meanwhile",
		ControlPlanesOnly: true,
		EndsLockout:       true,
	})
	if reached(nodestep.Drop) {
		trust.Help = "trust and publish the old CA again"
		trust.ControlPlanesOnly = false
		trust.Cluster = r.publishing(r.addition)
		serve.Gate = r.gate(check.Switch, "Whatever trusts only the new CA will be locked out. Switch back?")
	}
	drop := r.phase(nodestep.Drop, rotation.Phase{
		Help:    "stop trusting and publishing the new CA",
		Cluster: r.publishing(r.removal),
	})
	if reached(nodestep.Sign) {
		drop.Gate = r.gate(check.Drop, "Every client certificate from the new CA will be refused. Drop the new CA?")
	}
	return rotation.Plan{
		trust,
		serve,
		r.phase(nodestep.Sign, rotation.Phase{
			Help:              "sign with the old CA again, and renew the control plane's client certificates",
			ControlPlanesOnly: true,
		}),
		r.phase(nodestep.Renew, rotation.Phase{Help: "renew the kubelets' certificates from the old CA"}),
		drop,
		r.cleanUp(),
	}
}

func (r *Rotation) cleanUp() rotation.Phase {
	return r.phase(nodestep.CleanUp, rotation.Phase{
		Help:    "remove the rotation's files and flags, after which there is no way back",
		Cluster: r.publishing(r.tidying),
		Gate:    r.gate(check.Finish, ""),
	})
}

// CanUndo is false once the clean-up may have deleted the old CA's key.
func CanUndo(record *rotation.Record) bool { return record.Reached != string(nodestep.CleanUp) }

// phase adds what all phases have in common.
func (r *Rotation) phase(step nodestep.Step, phase rotation.Phase) rotation.Phase {
	phase.Step = step
	phase.Unmet = func(report *nodereport.Report) string { return r.move.Unmet(step, report) }
	phase.Request = func(node *rotation.Node) (request nodestep.Request, err error) {
		request = nodestep.Request{From: r.move.From.Raw, To: r.move.To.Raw, Back: r.move.Back}
		// Only a control plane signs, and for an undo it has kept the key.
		signs := node.ControlPlane && (step == nodestep.Serve || step == nodestep.Sign)
		if !signs || r.Record.Undoing || node.Report.CAKey == certfacts.Key(r.move.To) {
			return request, nil
		}
		if node.Report.CAKey == "" {
			return request, fmt.Errorf("it has no %s: copy that file from another control plane", nodestep.CAKeyFile)
		}
		state := cmp.Or(node.Report.Rotation, &nodereport.Rotation{})
		request.SealedKey, err = r.move.Seal(state.SealingKey, r.Dir.newKey)
		return request, err
	}
	return phase
}

// certificateChecks are those that ask who still has a certificate from the CA that is to be dropped.
var certificateChecks = []string{"api-servers", "client-certificates", "serving-certificates"}

func (r *Rotation) gate(step check.Step, question string) *rotation.Gate {
	run := func(ctx context.Context) (check.Report, error) {
		if err := r.UseCredential(step == check.Finish); err != nil {
			return check.Report{}, err
		}
		asked := r.Question
		asked.Before = step
		asked.NewCA = bundle.Read(string(pki.Encode(r.move.To)))
		asked.OldCA = bundle.Read(string(pki.Encode(r.move.From)))
		asked.KubeconfigFiles = slices.Concat(asked.KubeconfigFiles, r.Dir.kubeconfigs())
		asked.ExceptDownNodes = slices.Contains(asked.Ignore, "nodes")
		switch {
		case r.Record.Undoing && step == check.Switch:
			asked.ExceptDownNodes = true // They may be down because they are locked out, which this switch ends.
		case r.Record.Undoing && step == check.Drop:
			// The API servers are back on the old CA, so trust is settled. The checks of trust go by when a pod
			// started, and would name pods that have trusted the old CA all along.
			asked.Ignore = slices.Concat(asked.Ignore, slices.DeleteFunc(check.CheckNames(), func(name string) bool {
				return slices.Contains(certificateChecks, name)
			}))
		}
		report := check.Check(ctx, r.Clients, asked)
		if r.Record.Undoing {
			swapNames(&report)
			report.Checks = slices.DeleteFunc(report.Checks, func(result check.Result) bool {
				return result.Status == check.Ignored && !slices.Contains(r.Question.Ignore, result.Name)
			})
		}
		return report, nil
	}
	return &rotation.Gate{Name: string(step), Question: question, Check: run}
}

// swapNames corrects the words of a check in which the old CA has had the part of the new.
func swapNames(report *check.Report) {
	swap := strings.NewReplacer("new CA", "old CA", "old CA", "new CA", "without the old", "without the new").Replace
	for _, result := range report.Checks {
		for at, item := range result.Items {
			result.Items[at].Problem, result.Items[at].Fix = swap(item.Problem), swap(item.Fix)
		}
	}
	for at, warning := range report.Warnings {
		report.Warnings[at] = swap(warning)
	}
}

// UseCredential has the driver call with the certificate from the CA that takes over, and puts that in admin.conf.
// It must not be called before all API servers accept that CA. With alone, admin.conf trusts only that CA.
func (r *Rotation) UseCredential(alone bool) error {
	credential := r.Dir.newAdmin
	if r.Record.Undoing {
		credential = r.Dir.oldAdmin
	}
	r.Access.prefer(credential)
	trusted := r.Access.trusted
	if alone {
		trusted = pki.Without(trusted, r.move.From)
	}
	return r.Dir.writeAdmin(r.Access.config, trusted, credential)
}
