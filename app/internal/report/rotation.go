package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/options"
)

const (
	unseen  = "No check can see kubeconfigs elsewhere (on laptops, in CI, in Secrets that credkeeper does not fill), or client certificates that the old CA signed."
	sampled = "The API servers were reached only through the kubeconfig's address. If there are several, pass --api-server-addresses."
)

// rotationFlags are those of check-rotation.
type rotationFlags struct {
	question                        check.Question
	before, newCA, oldCA, addresses string
	timeout                         time.Duration
}

func rotationCommand(version string) *cobra.Command {
	command := &cobra.Command{Use: "check-rotation", Short: "Say whether the next step of a CA rotation is safe"}
	flags, f := command.Flags(), &rotationFlags{}
	flags.StringVar(&f.newCA, "new-ca", "", "The PEM file of the new CA alone. Required.")
	flags.StringVar(&f.before, "before", "", "The next step: switch the API servers' certificates, drop the old CA, or finish. Required.")
	flags.StringVar(&f.oldCA, "old-ca", "", "The PEM file of the old CA. Before finish, only that one may not be trusted; without it, no other may.")
	flags.DurationVar(&f.question.Settle, "settle", 2*time.Minute, "How long the kubelets may take to deliver a changed ConfigMap.")
	flags.StringArrayVar(&f.question.KubeconfigFiles, "kubeconfig-file", nil, "A kubeconfig to check. May be repeated.")
	flags.StringSliceVar(&f.question.Ignore, "ignore", nil, "The checks to waive, among "+strings.Join(check.CheckNames(), ", ")+".")
	flags.DurationVar(&f.timeout, "timeout", 0, "How long to wait for the step to become safe; 0 looks once.")
	options.AddAPIServerAddressesFlag(flags, &f.addresses)
	output := addFormatFlag(command)
	return newCommand(version, command, runs{onOne: func(ctx context.Context, c clients, out io.Writer) error {
		if err := f.complete(); err != nil {
			return err
		}
		servers, err := c.prober(f.addresses)
		if err != nil {
			return err
		}
		// The checklist has all that matters, and client-go would log that an API version is deprecated.
		ctx = klog.NewContext(ctx, logr.Discard())
		reading := check.Clients{Cluster: c.cluster, Core: c.core, Metadata: c.metadata, Servers: servers, ReadAtHome: c.readAtHome}
		found := checklist{
			Report: awaitSafe(ctx, reading, f, command.ErrOrStderr()), before: f.question.Before,
			sampled: f.question.Before != check.Switch && !servers.UsesEndpoints() && (f.addresses == "" || f.addresses == apiservers.None),
		}
		if err := output.write(out, found); err != nil || found.Safe {
			return err
		}
		return fmt.Errorf("it is not safe to %s: see %s", found.before, found.failing())
	}})
}

// complete names all that is wrong with the flags, and loads the files.
func (f *rotationFlags) complete() error {
	var errs []error
	q := &f.question
	if q.Before = check.Step(f.before); !slices.Contains([]check.Step{check.Switch, check.Drop, check.Finish}, q.Before) {
		errs = append(errs, errors.New("--before: use switch, drop or finish"))
	}
	if q.Settle < 0 || f.timeout < 0 {
		errs = append(errs, errors.New("--settle and --timeout: use 0 or more"))
	}
	for _, name := range q.Ignore {
		if !slices.Contains(check.CheckNames(), name) {
			errs = append(errs, fmt.Errorf("--ignore: there is no check %q: choose among %s", name, strings.Join(check.CheckNames(), ", ")))
		}
	}
	load := func(flag, path string) *bundle.Bundle {
		loaded, err := bundle.Load(path)
		if err != nil {
			errs = append(errs, fmt.Errorf("--%s: %w", flag, err))
		}
		return loaded
	}
	if f.newCA == "" {
		errs = append(errs, errors.New("--new-ca: name the new CA's PEM file"))
	} else {
		q.NewCA = load("new-ca", f.newCA)
	}
	if f.oldCA != "" {
		q.OldCA = load("old-ca", f.oldCA)
	}
	if q.NewCA != nil && q.OldCA != nil && q.NewCA.Contains(q.OldCA) {
		errs = append(errs, errors.New("--new-ca: it holds the old CA too: name a file with the new one alone"))
	}
	return errors.Join(errs...)
}

// awaitSafe lets a look finish after the timeout, since half of one would show nothing but unknown.
func awaitSafe(ctx context.Context, clients check.Clients, f *rotationFlags, progress io.Writer) check.Report {
	deadline, shown := time.Now().Add(f.timeout), ""
	for {
		started := time.Now()
		found := check.Check(ctx, clients, f.question)
		if found.Safe || !time.Now().Before(deadline) {
			return found
		}
		if failing := (checklist{Report: found}).failing(); failing != shown {
			shown = failing
			_, _ = fmt.Fprintln(progress, "Waiting for", failing)
		}
		select {
		case <-ctx.Done():
			return found
		case <-time.After(min(max(2*time.Second, 2*time.Since(started)), time.Until(deadline))):
		}
	}
}

// checklist is a Report for people.
type checklist struct {
	check.Report
	before  check.Step
	sampled bool
}

func (c checklist) failing() string {
	var names []string
	for _, result := range c.Checks {
		if result.Status == check.Blocked || result.Status == check.Unknown {
			names = append(names, result.Name)
		}
	}
	return strings.Join(names, ", ")
}

func (c checklist) writeTable(t *table) {
	for _, result := range c.Checks {
		t.row(fmt.Sprintf("%-9s %s", "["+result.Status+"]", result.Name))
		for i, item := range result.Items {
			t.row(fmt.Sprintf("%10s%s: %s", "", item.Name, item.Problem))
			// Offenders in a row that share a fix have it once, after the last.
			if i+1 == len(result.Items) || result.Items[i+1].Fix != item.Fix {
				t.row(fmt.Sprintf("%12sFix: %s", "", item.Fix))
			}
		}
	}
	t.row()
	if c.Safe {
		t.row(fmt.Sprintf("It is safe to %s.", c.before))
	}
	t.row(unseen)
	if c.sampled {
		t.row(sampled)
	}
}
