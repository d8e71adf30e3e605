// Package frontproxyca is the rotation of the CA by which aggregated API servers know a kubeadm cluster's API servers.
package frontproxyca

import (
	"context"
	"strings"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// notedAPIs names, in the record, the APIServices that were available before the rotation.
const notedAPIs = "api-services"

// Rotation implements kind.Rotation.
type Rotation struct{ *kind.Run }

// Forward implements kind.Rotation.
func (r Rotation) Forward() rotation.Plan {
	if r.Record != nil {
		r.Question.APIServices = strings.Fields(r.Record.Noted[notedAPIs])
	}
	return rotation.Plan{
		r.Phase(nodestep.Trust, rotation.Phase{
			Help:              "trust both CAs, which the API servers then publish to the aggregated API servers",
			ControlPlanesOnly: true,
			Proof:             r.callAPIs,
		}),
		r.Phase(nodestep.Sign, rotation.Phase{
			Help:              "give the API servers client certificates from the new CA",
			ControlPlanesOnly: true,
			Proof:             r.callAPIs,
			Gate: r.Gate(check.Switch, "An aggregated API server that lacks the new CA will refuse the API servers. "+
				"Switch them?"),
		}),
		r.Phase(nodestep.Drop, rotation.Phase{
			Help:              "stop trusting and publishing the old CA",
			ControlPlanesOnly: true,
			Proof:             r.callAPIs,
			Gate: r.Gate(check.Drop, "Every certificate from the old CA will be refused. "+
				"Drop the old CA?"),
			Cluster: r.Editing(func() []kind.ValueEdit {
				return []kind.ValueEdit{r.DropFromAuthentication(inventory.FrontProxyCAKey)}
			}),
		}),
		r.CleanUp(),
	}
}

func (r Rotation) callAPIs(ctx context.Context) check.Report {
	return check.APIServicesAnswer(ctx, r.Clients, r.QuestionBefore(check.Drop))
}

// Present implements kind.Rotation.
func (r Rotation) Present(_ context.Context, nodes []*rotation.Node) (pki.Root, error) {
	return kind.Agreed(nodes, func(report *nodereport.Report) (pki.Root, error) {
		return r.CAIn(report, "proxy-client-", "requestheader-")
	})
}

// Begin implements kind.Rotation. An APIService that is broken now is not held against the rotation.
func (r Rotation) Begin(ctx context.Context, _ []*rotation.Node) (string, error) {
	if _, isNoted := r.Record.Noted[notedAPIs]; isNoted {
		return "", nil
	}
	apis, err := check.AggregatedAPIs(ctx, r.Clients.Config)
	var available []string
	for _, api := range apis {
		if api.IsAvailable() {
			available = append(available, api.Metadata.Name)
		}
	}
	r.Record.Note(notedAPIs, strings.Join(available, "\n"))
	return "", err
}
