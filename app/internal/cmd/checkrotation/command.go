// Package checkrotation is the subcommand `credkeeper check-rotation`. The checks are in internal/rotation/check.
package checkrotation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation/accountkey"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/options"
)

const long = `Check whether the next step is safe in a rotation of the cluster's CA, or of its
service-account key. Name that step with --before:

  switch    giving the API servers certificates from the new CA, or the new key to sign with
  reissue   replacing the tokens of the old key, which a CA does not have
  drop      removing the old CA or key from what is trusted
  finish    declaring the rotation over

It prints each namespace, workload, node, kubeconfig or certificate that is not
ready, with the fix, and exits with 0 only if the step is safe. Where there is no
evidence the answer is unknown, and not safe. It stores nothing, and needs no daemon.
To see which key an API server signs with, it requests a token of ten minutes that no
server accepts.

It knows a node by its report: see "credkeeper node report". It knows what is kept
outside the cluster only by --kubeconfig-file and --audit-log.`

const example = `  # Wait for up to 10 minutes until everything trusts the new CA.
  credkeeper check-rotation --new-ca new.crt --before switch --timeout 10m

  # Before dropping the old CA, check two API servers, a kubeconfig and all callers.
  credkeeper check-rotation --new-ca new.crt --before drop \
    --api-server-addresses cp-1:6443,cp-2:6443 --kubeconfig-file admin.conf \
    --audit-log cp-1/audit.log --audit-log cp-2/audit.log

  # Check that nothing trusts the old CA any more, leaving out the nodes.
  credkeeper check-rotation --new-ca new.crt --old-ca old.crt --before finish --ignore nodes

  # See who still has a token from another key than the new service-account key.
  credkeeper check-rotation --new-service-account-key new.pub --before drop`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "check-rotation",
		Short:   "Say whether the next step of a rotation is safe",
		Long:    long,
		Example: example,
	}, &checkOptions{})
}

type checkOptions struct {
	clusters cli.ClusterFlags
	output   cli.Format

	// question gets its step and its credentials in Validate.
	question           check.Question
	before             string
	credentials        credentials
	auditLogs          auditlog.Logs
	apiServerAddresses string
	timeout            time.Duration
}

func (o *checkOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	rotation := sections.FlagSet("rotation")
	rotation.StringVar(&o.before, "before", "",
		"The next step: switch, reissue, drop or finish. Required.")
	o.credentials.addFlags(rotation)

	checks := sections.FlagSet("check")
	checks.DurationVar(&o.question.Settle, "settle", 2*time.Minute,
		"How long the kubelets may take to deliver a changed ConfigMap.")
	checks.DurationVar(&o.question.JWKSSettle, "jwks-settle", time.Hour, cli.JWKSSettleUsage)
	checks.StringArrayVar(&o.question.KubeconfigFiles, "kubeconfig-file", nil,
		"A kubeconfig to check. May be repeated.")
	checks.StringArrayVar(&o.auditLogs.Paths, "audit-log", nil,
		"An API server's audit log, plain or gzipped, or - for the standard input. "+
			"It shows who still calls with an old certificate or token. May be repeated.")
	checks.DurationVar(&o.question.MaxReportAge, "max-report-age", 24*time.Hour,
		"How long a node's report counts as evidence.")
	checks.BoolVar(&o.question.ProviderManagedNodes, "provider-managed-nodes", false,
		"Trust the nodes that have no report and were created during the rotation, as a cloud provider's are.")
	names := check.CheckNames(nodestep.ClusterCA, nodestep.AccountKey)
	checks.StringSliceVar(&o.question.Ignore, "ignore", nil,
		"The checks to waive, among "+strings.Join(names, ", ")+".")
	checks.DurationVar(&o.timeout, "timeout", 0, "How long to wait for the step to become safe; 0 looks once.")
	options.AddAPIServerAddressesFlag(checks, &o.apiServerAddresses)

	o.output.AddFlags(sections)
	o.clusters.AddFlags(sections)
}

func (o *checkOptions) Validate([]string, *pflag.FlagSet) error {
	if err := o.clusters.ValidateOneCluster(); err != nil {
		return err
	}
	if err := o.clusters.ValidateAddresses(o.apiServerAddresses); err != nil {
		return err
	}
	errs := []error{o.credentials.load(&o.question)}
	o.question.Before = check.Step(o.before)
	switch {
	case o.question.Kind == nodestep.AccountKey && o.question.Before == check.Reissue:
	case o.question.Before == check.Reissue:
		errs = append(errs, errors.New(
			"--before: only the service-account key has that step: use switch, drop or finish"))
	case !slices.Contains([]check.Step{check.Switch, check.Drop, check.Finish}, o.question.Before):
		errs = append(errs, errors.New("--before: use switch, drop or finish, or for the service-account key reissue"))
	}
	if o.question.JWKSSettle < 0 {
		errs = append(errs, errors.New("--jwks-settle: use 0 or more"))
	}
	if o.question.Settle < 0 || o.timeout < 0 {
		errs = append(errs, errors.New("--settle and --timeout: use 0 or more"))
	}
	if o.question.MaxReportAge <= 0 {
		errs = append(errs, errors.New("--max-report-age: use more than 0"))
	}
	if len(o.auditLogs.Paths) > 0 {
		o.auditLogs.Stdin = os.Stdin
		o.question.AuditLogs = &o.auditLogs
		if err := o.auditLogs.Validate(); err != nil {
			errs = append(errs, fmt.Errorf("--audit-log: %w", err))
		}
	}
	return errors.Join(append(errs, o.question.ValidateIgnore(o.question.Kind))...)
}

func (o *checkOptions) Run(ctx context.Context, env cli.Env) error {
	target, err := o.clusters.Connect(ctx, env.Factory)
	if err != nil {
		return err
	}
	prober, err := target.Prober(o.apiServerAddresses)
	if err != nil {
		return err
	}
	// The checklist has all that matters, and client-go would log that an API version is deprecated.
	ctx = klog.NewContext(ctx, logr.Discard())
	if o.question.Kind == nodestep.AccountKey {
		if err := refuseExternalSigner(ctx, target); err != nil {
			return err
		}
	}
	report := o.waitUntilSafe(ctx, env.ErrOut, check.Clients{
		Clients:        target.InventoryClients(prober),
		Cluster:        target.Cluster,
		OwnCertificate: target.Config.CertData,
		OwnKey:         jwt.OriginIn([]byte(target.Config.BearerToken)).KeyID,
		Home:           o.homeOf(ctx, env.Factory, target),
	})

	step := o.question.Before
	if err := o.output.Print(env.Out, checklist{Report: report, step: step}); err != nil {
		return err
	}
	if !report.Safe {
		return fmt.Errorf("it is not safe to %s: see %s", step, failingChecks(report))
	}
	return nil
}

// refuseExternalSigner fails if an API server's pod shows such a signer. Not every cluster shows those pods.
func refuseExternalSigner(ctx context.Context, target *cli.Clients) error {
	apiServers := metav1.ListOptions{LabelSelector: "component=kube-apiserver"}
	pods, err := target.Core.Pods(metav1.NamespaceSystem).List(ctx, apiServers)
	if err != nil {
		return nil
	}
	return accountkey.CheckNoExternalSigner(pods.Items)
}

// homeOf returns the cluster whose Secrets may hold kubeconfigs for the target, or nil if that is the target itself.
func (o *checkOptions) homeOf(ctx context.Context, factory cli.Factory, target *cli.Clients) *check.Home {
	source, isGuess := o.clusters.PossibleHome()
	connect := target.Home
	if isGuess {
		connect = func() (*cli.Clients, error) { return factory.Connect(ctx, source) }
	}
	home, err := connect()
	switch {
	case err != nil:
		return &check.Home{Err: err, Guessed: isGuess}
	case home.Config.Host == target.Config.Host:
		return nil
	}
	return &check.Home{Core: home.Core, Guessed: isGuess, FleetNamespaces: o.clusters.Fleet.Namespaces}
}

// waitUntilSafe runs the checks until they pass or the time is up, and returns the last report.
func (o *checkOptions) waitUntilSafe(ctx context.Context, progress io.Writer, clients check.Clients) check.Report {
	var report check.Report
	var lastShown string
	cli.Poller{
		Timeout:  o.timeout,
		MinPause: 2 * time.Second,
		// A run that is cut short would report nothing but unknown.
		FinishLastAttempt: true,
		BeforePause: func() {
			if failing := failingChecks(report); failing != lastShown {
				lastShown = failing
				_, _ = fmt.Fprintln(progress, "Waiting for", failing)
			}
		},
	}.Until(ctx, func(ctx context.Context) bool {
		report = check.Check(ctx, clients, o.question)
		return report.Safe
	})
	return report
}
