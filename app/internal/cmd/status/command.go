// Package status is the subcommand `credkeeper status`.
package status

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/options"
)

const long = `Show the state of a cluster's credentials: which replica leads, which root CA the
namespaces hold and whether it verifies the API server, how many bootstrap, legacy
and requested tokens there are, the state of each issued kubeconfig, and since when
legacy tokens are tracked.

It reads the cluster and not the daemon, so it also works where credkeeper is not
installed. It writes nothing. If a part cannot be read, it prints the other parts
and exits with 1. With --fleet-namespaces it prints a row for each target.`

const example = `  # Show the cluster of the current context.
  credkeeper status

  # Show one namespace, which needs no cluster-wide permission.
  credkeeper status --target-namespace team-a

  # Show every target of a fleet, and then one of them in full, as JSON.
  credkeeper status --fleet-namespaces fleet
  credkeeper status --fleet-target fleet/edge --output json`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "status",
		Short:   "Show the leader, the published root CAs, the bootstrap and requested tokens, and the tracking date",
		Long:    long,
		Example: example,
	}, &statusOptions{})
}

type statusOptions struct {
	clusters cli.ClusterFlags
	output   cli.Format

	targetNamespace     string
	tokenNamespace      string
	requestorNamespaces []string
	issuerNamespaces    []string
	apiServerAddresses  string
	leaseNamespace      string
	leaseName           string
}

func (o *statusOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	scope := sections.FlagSet("scope")
	cli.AddTargetNamespaceFlag(scope, &o.targetNamespace)
	scope.StringVar(&o.tokenNamespace, "token-secret-namespace", metav1.NamespaceSystem,
		"The namespace of the bootstrap tokens.")
	scope.StringSliceVar(&o.requestorNamespaces, "token-requestor-namespaces", nil,
		"The namespaces in which to count requested tokens. "+
			"Defaults to all, or to none if you may not list Secrets in all.")
	scope.StringSliceVar(&o.issuerNamespaces, "kubeconfig-issuer-namespaces", nil,
		"The home cluster's namespaces in which to look for issued kubeconfigs. "+
			"Defaults to all, or to none if you may not list Secrets in all.")
	options.AddAPIServerAddressesFlag(scope, &o.apiServerAddresses)

	lease := sections.FlagSet("leader election")
	lease.StringVar(&o.leaseName, "leader-elect-resource-name", "credkeeper", "The name of the Lease.")
	lease.StringVar(&o.leaseNamespace, "leader-elect-resource-namespace", "",
		"The namespace of the Lease. Defaults to --target-namespace, or else kube-system.")

	o.output.AddFlags(sections)
	o.clusters.AddFlags(sections)
}

func (o *statusOptions) Validate(_ []string, flags *pflag.FlagSet) error {
	if err := o.clusters.Validate(); err != nil {
		return err
	}
	o.clusters.Fleet.NameLease(flags)
	return o.clusters.ValidateAddresses(o.apiServerAddresses)
}

func (o *statusOptions) Run(ctx context.Context, env cli.Env) error {
	if o.clusters.WholeFleet() {
		return o.runOnFleet(ctx, env)
	}
	target, err := o.clusters.Connect(ctx, env.Factory)
	if err != nil {
		return err
	}
	requests, requestsErr := o.listRequests(ctx, target.Home)
	status, readErr := o.readCluster(ctx, target, requests, apiservers.Thorough)
	if status == nil {
		return readErr
	}
	var leaderErr error
	if target.Fleet != nil {
		status.Leader, leaderErr = o.readLeaderOfTarget(ctx, target.Fleet)
	} else {
		namespace := cmp.Or(o.leaseNamespace, o.targetNamespace, metav1.NamespaceSystem)
		status.Leader, leaderErr = readLeader(ctx, target, namespace, o.leaseName)
	}
	return errors.Join(o.output.Print(env.Out, status), leaderErr, requestsErr, readErr)
}

func (o *statusOptions) runOnFleet(ctx context.Context, env cli.Env) error {
	fleet, err := o.clusters.ConnectFleet(ctx, env.Factory)
	if err != nil {
		return err
	}
	requests, requestsErr := o.listRequests(ctx, func() (*cli.Clients, error) { return fleet.Home, nil })
	read := func(ctx context.Context, target *cli.Clients) (*clusterStatus, error) {
		return o.readCluster(ctx, target, requests, cli.FleetHandshakes)
	}
	results, err := cli.ReadFleet(ctx, fleet, env.ErrOut, read)
	if err != nil {
		return err
	}
	leaders, leadersErr := o.readFleetLeaders(ctx, fleet)
	unchecked := judgeWithoutTargets(fleet, results, requests, time.Now())
	printErr := o.output.Print(env.Out, fleetStatus{Leaders: leaders, Targets: results, Unchecked: unchecked})
	return errors.Join(printErr, leadersErr, requestsErr, results.Err())
}
