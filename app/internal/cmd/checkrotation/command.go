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
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/options"
)

const long = `Check whether the next step of a rotation of the cluster's CA is safe. Name that
step with --before:

  switch   giving the API servers certificates from the new CA
  drop     removing the old CA from what is published
  finish   declaring the rotation over

It prints each namespace, workload, node, kubeconfig or certificate that is not
ready, with the fix, and exits with 0 only if the step is safe. Where there is no
evidence the answer is unknown, and not safe. It only reads, and needs no daemon.

It knows a node by its report: see "credkeeper node report". It knows what is kept
outside the cluster only by --kubeconfig-file and --audit-log.`

const example = `  # Wait for up to 10 minutes until everything trusts the new CA.
  credkeeper check-rotation --new-ca new.crt --before switch --timeout 10m

  # Before dropping the old CA, check two API servers, a kubeconfig and all callers.
  credkeeper check-rotation --new-ca new.crt --before drop \
    --api-server-addresses cp-1:6443,cp-2:6443 --kubeconfig-file admin.conf \
    --audit-log cp-1/audit.log --audit-log cp-2/audit.log

  # Check that nothing trusts the old CA any more, leaving out the nodes.
  credkeeper check-rotation --new-ca new.crt --old-ca old.crt --before finish --ignore nodes`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "check-rotation",
		Short:   "Say whether the next step of a CA rotation is safe",
		Long:    long,
		Example: example,
	}, &checkOptions{})
}

type checkOptions struct {
	clusters cli.ClusterFlags
	output   cli.Format

	// question gets its step and its CAs in Validate, from the next three fields.
	question           check.Question
	before             string
	newCAFile          string
	oldCAFile          string
	auditLogs          auditlog.Logs
	apiServerAddresses string
	timeout            time.Duration
}

func (o *checkOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	rotation := sections.FlagSet("rotation")
	rotation.StringVar(&o.before, "before", "",
		"The next step: switch the API servers' certificates, drop the old CA, or finish. Required.")
	rotation.StringVar(&o.newCAFile, "new-ca", "", "The PEM file of the new CA alone. Required.")
	rotation.StringVar(&o.oldCAFile, "old-ca", "",
		"The PEM file of the old CA. With it, --before=finish objects only to that CA, "+
			"and without it to every CA but the new one.")

	checks := sections.FlagSet("check")
	checks.DurationVar(&o.question.Settle, "settle", 2*time.Minute,
		"How long the kubelets may take to deliver a changed ConfigMap.")
	checks.StringArrayVar(&o.question.KubeconfigFiles, "kubeconfig-file", nil,
		"A kubeconfig to check. May be repeated.")
	checks.StringArrayVar(&o.auditLogs.Paths, "audit-log", nil,
		"An API server's audit log, plain or gzipped, or - for the standard input. "+
			"It shows who still calls with an old certificate. May be repeated.")
	checks.DurationVar(&o.question.MaxReportAge, "max-report-age", 24*time.Hour,
		"How long a node's report counts as evidence.")
	checks.BoolVar(&o.question.ProviderManagedNodes, "provider-managed-nodes", false,
		"Trust the nodes that have no report and were created during the rotation, as a cloud provider's are.")
	checks.StringSliceVar(&o.question.Ignore, "ignore", nil,
		"The checks to waive, among "+strings.Join(check.CheckNames(), ", ")+".")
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
	var errs []error
	o.question.Before = check.Step(o.before)
	if !slices.Contains([]check.Step{check.Switch, check.Drop, check.Finish}, o.question.Before) {
		errs = append(errs, errors.New("--before: use switch, drop or finish"))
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
	return errors.Join(append(errs, o.question.ValidateIgnore(), o.loadCAs())...)
}

// loadCAs puts the new and the old CA into the question, and names all that is wrong with their files.
func (o *checkOptions) loadCAs() error {
	var errs []error
	load := func(flag, path string) *bundle.Bundle {
		loaded, err := bundle.Load(path)
		if err != nil {
			errs = append(errs, fmt.Errorf("--%s: %w", flag, err))
		}
		return loaded
	}
	question := &o.question
	if o.newCAFile == "" {
		errs = append(errs, errors.New("--new-ca: name the new CA's PEM file"))
	} else {
		question.NewCA = load("new-ca", o.newCAFile)
	}
	if o.oldCAFile != "" {
		question.OldCA = load("old-ca", o.oldCAFile)
	}
	if question.NewCA != nil && question.OldCA != nil && question.NewCA.Contains(question.OldCA) {
		errs = append(errs, errors.New("--new-ca: it holds the old CA too: name a file with the new one alone"))
	}
	return errors.Join(errs...)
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
	report := o.waitUntilSafe(ctx, env.ErrOut, check.Clients{
		Clients:        target.InventoryClients(prober),
		Cluster:        target.Cluster,
		OwnCertificate: target.Config.CertData,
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
