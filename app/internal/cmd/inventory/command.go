// Package inventory is the subcommand `credkeeper inventory`.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/options"
)

const long = `List the credentials that open a cluster and the CAs that they depend on, with the way
to revoke each. Those that never expire come first, and then the soonest to expire.

It looks in every Secret, ConfigMap and CSR, at the API servers' certificates, and in
the reports that 'credkeeper node report' has published. An audit log adds when and
from where each credential was last used, and the callers that no other source knows.
With --fleet-namespaces it covers every target, and the Secrets at home that open them.

It writes nothing, prints no secret, and dials no address that it finds. It ends with
what it could not see, and exits with 1 if a read has failed.`

const example = `  # List the credentials of the current context's cluster.
  credkeeper inventory

  # Add your own kubeconfig, and who has used each credential.
  credkeeper inventory --kubeconfig-file admin.conf \
    --audit-log audit.log --audit-log audit-1.log.gz

  # Fail a CronJob if anything in a fleet expires within 30 days.
  credkeeper inventory --fleet-namespaces fleet --expires-within 30d --fail`

const (
	expiresWithinFlag = "expires-within"
	// gcPercent replaces Go's default, by which the heap would grow to twice the size of the rows that are kept.
	gcPercent = 25
)

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	command := &cobra.Command{
		Use:     "inventory",
		Short:   "List the credentials that open a cluster, when they expire, who uses them, and how to revoke them",
		Long:    long,
		Example: example,
	}
	return cli.NewCommand(version, command, &inventoryOptions{command: command})
}

type inventoryOptions struct {
	// command gives the standard input.
	command  *cobra.Command
	clusters cli.ClusterFlags
	output   cli.Format

	kubeconfigFiles    []string
	auditLogs          auditlog.Logs
	apiServerAddresses string

	// filters is set if expiresWithin was given, since 0 asks for what has expired.
	filters       bool
	expiresWithin time.Duration
	fail          bool
}

func (o *inventoryOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	sources := sections.FlagSet("source")
	sources.StringArrayVar(&o.kubeconfigFiles, "kubeconfig-file", nil,
		"A kubeconfig whose credential to list. May be repeated.")
	sources.StringArrayVar(&o.auditLogs.Paths, "audit-log", nil,
		"An audit log of kube-apiserver in JSON, plain or gzipped, or - for the standard input. May be repeated.")
	options.AddAPIServerAddressesFlag(sources, &o.apiServerAddresses)
	sources.Lookup("api-server-addresses").Usage = "The API servers whose certificates to list. " +
		"Give host:port separated by commas, 'endpoints' for the addresses of the Service kubernetes, " +
		"or 'none' for the kubeconfig's address alone. Defaults to endpoints in a pod, and otherwise to none."

	filter := sections.FlagSet("filter")
	filter.DurationVar(&o.expiresWithin, expiresWithinFlag, 0,
		"List only what has expired or will within this time, such as 30d. That leaves out what never expires.")
	filter.BoolVar(&o.fail, "fail", false, "Exit with 1 if any credential is listed.")

	o.output.AddFlags(sections)
	o.clusters.AddFlags(sections)
}

func (o *inventoryOptions) Validate(_ []string, flags *pflag.FlagSet) error {
	if err := o.clusters.Validate(); err != nil {
		return err
	}
	errs := []error{o.clusters.ValidateAddresses(o.apiServerAddresses), o.validateAuditLogs()}
	if _, err := apiservers.ParseAddresses(o.apiServerAddresses); err != nil {
		errs = append(errs, fmt.Errorf("--api-server-addresses: %w", err))
	}
	o.filters = flags.Changed(expiresWithinFlag)
	if o.expiresWithin < 0 {
		errs = append(errs, errors.New("--expires-within: use a time such as 30d, or 0 for what has expired"))
	}
	for _, path := range o.kubeconfigFiles {
		// A kubeconfig that can be read in part is reported with the other gaps.
		accesses, err := kubeconfig.FileAccesses(path)
		if len(accesses) == 0 {
			errs = append(errs, fmt.Errorf("--kubeconfig-file: %w", err))
		}
	}
	return errors.Join(errs...)
}

func (o *inventoryOptions) validateAuditLogs() error {
	if len(o.auditLogs.Paths) > 0 && o.clusters.WholeFleet() {
		return errors.New("--audit-log: a log belongs to one cluster: name it with --fleet-target")
	}
	o.auditLogs.Stdin = o.command.InOrStdin()
	if err := o.auditLogs.Validate(); err != nil {
		return fmt.Errorf("--audit-log: %w", err)
	}
	return nil
}

func (o *inventoryOptions) Run(ctx context.Context, env cli.Env) error {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	}
	// client-go's log would break the progress bar, and each failure is in the report anyway.
	ctx = klog.NewContext(ctx, logr.Discard())
	read := o.readOne
	if o.clusters.WholeFleet() {
		read = o.readFleet
	}
	found, err := read(ctx, env)
	if ctx.Err() != nil {
		return errors.New("interrupted before the inventory was complete")
	}
	if err != nil {
		return err
	}
	if o.filters {
		found.keepExpiringBefore(time.Now().Add(o.expiresWithin))
	}
	found.finish(len(o.auditLogs.Paths) > 0)
	return errors.Join(found.print(env.Out, o.output), found.readFailure(), o.failure(found))
}

// failure is what --fail asks for.
func (o *inventoryOptions) failure(found *report) error {
	if !o.fail || len(found.credentials) == 0 {
		return nil
	}
	return fmt.Errorf("--fail: the inventory lists %s", count(len(found.credentials), "credential"))
}
