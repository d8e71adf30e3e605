// Package legacytokens is the subcommand `credkeeper legacy-tokens`.
package legacytokens

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
)

const long = `List the long-lived service-account tokens, which are the Secrets of the type
kubernetes.io/service-account-token. For each it shows the account, the day of the
last use, the pods that refer to it, and the earliest day on which
kube-controller-manager would invalidate it, or the reason why it would not.

It reads only the Secrets' metadata, so no token leaves the API server. It writes
nothing, and needs no daemon. With --fleet-namespaces it prints a row for each
target.`

const example = `  # List the legacy tokens of all namespaces that you may read.
  credkeeper legacy-tokens

  # List those of one namespace, as JSON.
  credkeeper legacy-tokens --namespace ci --output json

  # Count them in every target of a fleet.
  credkeeper legacy-tokens --fleet-namespaces fleet`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "legacy-tokens",
		Short:   "List the long-lived service-account tokens, who uses them, and when they would be invalidated",
		Long:    long,
		Example: example,
	}, &listOptions{})
}

type listOptions struct {
	clusters cli.ClusterFlags
	output   cli.Format

	namespace     string
	allNamespaces bool
	cleanUpPeriod time.Duration
}

func (o *listOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	flags := sections.FlagSet("token")
	flags.StringVarP(&o.namespace, "namespace", "n", "",
		"The namespace to look at. Defaults to all, or to the context's if you may not list all.")
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false,
		"Look at all namespaces or fail. As in kubectl, it overrides --namespace.")
	flags.DurationVar(&o.cleanUpPeriod, "legacy-service-account-token-clean-up-period", 365*24*time.Hour,
		"The value of kube-controller-manager's flag of this name.")
	o.output.AddFlags(sections)
	o.clusters.AddFlags(sections)
}

func (o *listOptions) Validate([]string, *pflag.FlagSet) error {
	if o.cleanUpPeriod <= 0 {
		return errors.New("--legacy-service-account-token-clean-up-period: use a positive duration, such as 8760h")
	}
	return o.clusters.Validate()
}

func (o *listOptions) Run(ctx context.Context, env cli.Env) error {
	if o.clusters.WholeFleet() {
		return o.runOnFleet(ctx, env)
	}
	target, err := o.clusters.Connect(ctx, env.Factory)
	if err != nil {
		return err
	}
	report, err := o.readCluster(ctx, target)
	if err != nil {
		return err
	}
	return o.output.Print(env.Out, report)
}

func (o *listOptions) runOnFleet(ctx context.Context, env cli.Env) error {
	fleet, err := o.clusters.ConnectFleet(ctx, env.Factory)
	if err != nil {
		return err
	}
	results, err := cli.ReadFleet(ctx, fleet, env.ErrOut, o.readCluster)
	if err != nil {
		return err
	}
	return errors.Join(o.output.Print(env.Out, fleetReport{Targets: results}), results.Err())
}

// readCluster reads the namespaces that the flags ask for. With neither flag it reads as much as the user may.
func (o *listOptions) readCluster(ctx context.Context, target *cli.Clients) (*clusterReport, error) {
	if o.allNamespaces {
		return readReport(ctx, target, metav1.NamespaceAll, o.cleanUpPeriod)
	}
	if o.namespace != "" {
		return readReport(ctx, target, o.namespace, o.cleanUpPeriod)
	}
	if confinedTo := target.Cluster.Namespace(); confinedTo != "" {
		return o.readOneNamespace(ctx, target, confinedTo, "to which the target is confined")
	}
	report, err := readReport(ctx, target, metav1.NamespaceAll, o.cleanUpPeriod)
	if errors.Is(err, errSecretsForbidden) && target.Fleet == nil {
		return o.readOneNamespace(ctx, target, target.Source.Namespace(), "since you may not list all")
	}
	return report, err
}

// readOneNamespace reads one namespace although the user has named none, and gives the reason in the report's note.
func (o *listOptions) readOneNamespace(ctx context.Context, target *cli.Clients, namespace, reason string) (
	*clusterReport, error,
) {
	report, err := readReport(ctx, target, namespace, o.cleanUpPeriod)
	if err != nil {
		return nil, err
	}
	note := fmt.Sprintf("This is only the namespace %s, %s.", namespace, reason)
	report.Note = strings.TrimSpace(note + " " + report.Note)
	return report, nil
}
