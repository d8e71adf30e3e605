package inventory

import (
	"cmp"
	"context"
	"slices"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// readFleet reads the Secrets at home once, and then every target.
func (o *inventoryOptions) readFleet(ctx context.Context, env cli.Env) (*report, error) {
	fleet, err := o.clusters.ConnectFleet(ctx, env.Factory)
	if err != nil {
		return nil, err
	}
	bars := &progress{out: env.ErrOut}
	home := inventory.ReadHome(ctx, fleet.Home.Core, o.clusters.Fleet.Namespaces, bars.ofObjects)
	bars.end()
	settings := inventory.Options{KubeconfigFiles: o.kubeconfigFiles, Handshakes: cli.FleetHandshakes}
	read := func(ctx context.Context, target *cli.Clients) (*report, error) {
		return o.readCluster(ctx, target, home, settings)
	}
	results, err := cli.ReadFleet(ctx, fleet, env.ErrOut, read)
	if err != nil {
		return nil, err
	}

	all := &report{}
	for _, result := range results {
		found := result.Report
		if found == nil {
			found = reportOfUnread(result, home)
		}
		all.credentials = append(all.credentials, found.credentials...)
		all.unknown = append(all.unknown, found.unknown...)
	}
	for _, path := range o.kubeconfigFiles {
		all.mergeNotesOnFile(path)
	}
	if home.Gap != nil {
		all.unknown = append(all.unknown, *home.Gap)
	}
	return all, nil
}

// reportOfUnread has what home holds for a target that is paused or has not answered. An expired credential among
// those may be the very reason.
func reportOfUnread(result cli.TargetResult[report], home *inventory.HomeSecrets) *report {
	gap := inventory.Unknown{
		Source: "the whole cluster",
		Reason: cmp.Or(result.Error, "it is paused"),
		Failed: !result.Paused,
	}
	found := &report{credentials: home.HeldFor(result.Target), unknown: []inventory.Unknown{gap}}
	found.assignTo(result.Target)
	return found
}

// mergeNotesOnFile removes each cluster's note that a kubeconfig file does not open it, since a file need not open
// them all. One note stays if the file opens none.
func (r *report) mergeNotesOnFile(path string) {
	r.unknown = slices.DeleteFunc(r.unknown, func(gap inventory.Unknown) bool {
		return gap.Source == path && !gap.Failed
	})
	opensAny := slices.ContainsFunc(r.credentials, func(credential *inventory.Credential) bool {
		return credential.Source == inventory.Files && credential.Location == path
	})
	if !opensAny {
		r.note(path, "it has no service-account token or client certificate that opens a target")
	}
}
