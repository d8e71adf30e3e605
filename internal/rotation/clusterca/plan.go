package clusterca

import (
	"context"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// Forward implements kind.Rotation.
func (r *Rotation) Forward() rotation.Plan {
	return rotation.Plan{
		r.Phase(nodestep.Trust, rotation.Phase{
			Help:    "trust both CAs, and publish both to pods and to nodes that join",
			Cluster: r.Editing(r.addition),
		}),
		r.Phase(nodestep.Serve, rotation.Phase{
			Help:              "give the API servers certificates from the new CA",
			ControlPlanesOnly: true,
			Gate: r.gate(check.Switch, "Whatever does not trust the new CA will be locked out, "+
				"such as a kubeconfig on a laptop. Switch the API servers?"),
		}),
		r.Phase(nodestep.Sign, rotation.Phase{
			Help:              "sign with the new CA, and renew the control plane's client certificates",
			ControlPlanesOnly: true,
		}),
		r.Phase(nodestep.Renew, rotation.Phase{Help: "renew the kubelets' certificates"}),
		r.Phase(nodestep.Drop, rotation.Phase{
			Help:    "stop trusting and publishing the old CA",
			Cluster: r.Editing(r.removal),
			Gate: r.gate(check.Drop, "Every client certificate from the old CA will be refused, "+
				"such as a copy of admin.conf. Drop the old CA?"),
		}),
		r.cleanUp(),
	}
}

// Back implements kind.Rotation. It takes the same steps towards the old CA, and in the same order,
// which is not the reverse order: the API servers go back before any worker is asked for anything.
func (r *Rotation) Back(forward rotation.Plan) rotation.Plan {
	serve := r.Phase(nodestep.Serve, rotation.Phase{
		Help:              "give the API servers certificates from the old CA again",
		ControlPlanesOnly: true,
		EndsLockout:       true,
	})
	// Until the drop everything has trusted the old CA, but for a control plane that has joined in mid-rotation.
	trust := r.Phase(nodestep.Trust, rotation.Phase{
		Help:              "trust the old CA on any control plane that has joined meanwhile",
		ControlPlanesOnly: true,
		EndsLockout:       true,
	})
	if r.Reached(forward, nodestep.Drop) {
		trust.Help = "trust and publish the old CA again"
		trust.ControlPlanesOnly = false
		trust.Cluster = r.Editing(r.addition)
		serve.Gate = r.gate(check.Switch, "Whatever trusts only the new CA will be locked out. Switch back?")
	}
	drop := r.Phase(nodestep.Drop, rotation.Phase{
		Help:    "stop trusting and publishing the new CA",
		Cluster: r.Editing(r.removal),
	})
	if r.Reached(forward, nodestep.Sign) {
		drop.Gate = r.gate(check.Drop, "Every client certificate from the new CA will be refused. Drop the new CA?")
	}
	return rotation.Plan{
		trust,
		serve,
		r.Phase(nodestep.Sign, rotation.Phase{
			Help:              "sign with the old CA again, and renew the control plane's client certificates",
			ControlPlanesOnly: true,
		}),
		r.Phase(nodestep.Renew, rotation.Phase{Help: "renew the kubelets' certificates from the old CA"}),
		drop,
		r.cleanUp(),
	}
}

func (r *Rotation) cleanUp() rotation.Phase {
	return r.Phase(nodestep.CleanUp, rotation.Phase{
		Help:    "remove the rotation's files and flags, after which there is no way back",
		Cluster: r.Editing(r.tidying),
		Gate:    r.gate(check.Finish, ""),
	})
}

// certificateChecks are those that ask who still has a certificate from the CA that is to be dropped.
var certificateChecks = []string{"api-servers", "client-certificates", "serving-certificates"}

func (r *Rotation) gate(step check.Step, question string) *rotation.Gate {
	run := func(ctx context.Context) (check.Report, error) {
		if err := r.useCredential(step == check.Finish); err != nil {
			return check.Report{}, err
		}
		asked := r.QuestionBefore(step)
		asked.KubeconfigFiles = slices.Concat(asked.KubeconfigFiles, r.Access.kubeconfigs())
		switch {
		case r.Record.Undoing && step == check.Switch:
			asked.ExceptDownNodes = true // They may be down because they are locked out, which this switch ends.
		case r.Record.Undoing && step == check.Drop:
			// The API servers are back on the old CA, so trust is settled. The checks of trust go by when a pod
			// started, and would name pods that have trusted the old CA all along.
			names := check.CheckNames(r.Kind)
			asked.Ignore = slices.Concat(asked.Ignore, slices.DeleteFunc(names, func(name string) bool {
				return slices.Contains(certificateChecks, name)
			}))
		}
		report := r.Ask(ctx, asked)
		if r.Record.Undoing {
			report.Checks = slices.DeleteFunc(report.Checks, func(result check.Result) bool {
				return result.Status == check.Ignored && !slices.Contains(r.Question.Ignore, result.Name)
			})
		}
		return report, nil
	}
	return &rotation.Gate{Name: string(step), Question: question, Check: run}
}
