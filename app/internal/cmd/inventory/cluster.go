package inventory

import (
	"context"
	"strings"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// readOne reads the cluster of a kubeconfig, or one target of a fleet.
func (o *inventoryOptions) readOne(ctx context.Context, env cli.Env) (*report, error) {
	target, err := o.clusters.Connect(ctx, env.Factory)
	if err != nil {
		return nil, err
	}
	// A server that does not answer gets one error, and not one for each source.
	if _, err := target.Cluster.Now(ctx); err != nil {
		return nil, err
	}
	bars := &progress{out: env.ErrOut}
	defer bars.end()
	o.auditLogs.Progress = bars.ofBytes
	settings := inventory.Options{KubeconfigFiles: o.kubeconfigFiles, AuditLogs: &o.auditLogs, Progress: bars.ofObjects}
	if target.Fleet == nil {
		return o.readCluster(ctx, target, nil, settings)
	}
	home := inventory.ReadHome(ctx, target.Fleet.Home.Core, o.clusters.Fleet.Namespaces, bars.ofObjects)
	found, err := o.readCluster(ctx, target, home, settings)
	if err == nil && home.Gap != nil {
		found.unknown = append(found.unknown, *home.Gap)
	}
	return found, err
}

// readCluster reads every source of one cluster. home is nil outside a fleet.
func (o *inventoryOptions) readCluster(
	ctx context.Context, target *cli.Clients, home *inventory.HomeSecrets, settings inventory.Options,
) (*report, error) {
	prober, err := target.Prober(o.apiServerAddresses)
	if err != nil {
		return nil, err
	}
	settings.SkipTrustStores = true
	inv := inventory.New(target.InventoryClients(prober), settings)
	sources := []inventory.Source{inventory.APIServers, inventory.Secrets, inventory.ConfigMaps, inventory.Files}
	confinedTo := target.Cluster.Namespace()
	if confinedTo == "" {
		sources = append(sources, inventory.CSRs, inventory.Nodes)
	}
	_ = inv.Read(ctx, sources...) // Each failure is in inv.Unknown.
	if home != nil {
		inv.AddFromHome(ctx, home)
		inv.AddTargetSecret(home, target.FleetTarget)
	}
	_ = inv.Read(ctx, inventory.AuditLogs) // The same.

	found := &report{credentials: inv.List(), unknown: inv.Unknown}
	if confinedTo != "" {
		found.note("other namespaces, CSRs and nodes", "the target is confined to the namespace "+confinedTo)
	}
	if target.Fleet != nil {
		found.assignTo(target.FleetTarget)
		adviseOnPermissions(found.unknown)
	}
	return found, nil
}

// adviseOnPermissions puts the cure in place of each refusal by a fleet's target.
func adviseOnPermissions(gaps []inventory.Unknown) {
	for i, gap := range gaps {
		if strings.HasPrefix(gap.Reason, inventory.NotPermitted) {
			gaps[i].Reason = inventory.NotPermitted + ": " + cli.HowToPermitInventory
		}
	}
}
