package rotate

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	utilrand "k8s.io/apimachinery/pkg/util/rand"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/options"
)

// driverFlags are what the rotations of all kinds of credential share.
type driverFlags struct {
	kubeconfigFlags
	dir               string
	undo, dryRun, yes bool
	runner            rotation.Options

	question           check.Question
	auditLogs          auditlog.Logs
	apiServerAddresses string
}

func (f *driverFlags) addFlags(sections *cliflag.NamedFlagSets) {
	flags := sections.FlagSet("rotation")
	flags.StringVar(&f.dir, "dir", "",
		"The directory for the new credential and for admin.conf. Give the same one to go on, or to undo. Required.")
	flags.BoolVar(&f.undo, "undo", false, "Go back to the old credential. This works until the clean-up has begun.")
	flags.BoolVarP(&f.yes, "yes", "y", false, "Answer yes to each question, as before the switch and the drop.")
	cli.AddDryRunFlag(flags, &f.dryRun)

	flags = sections.FlagSet("node")
	flags.StringVar(&f.runner.Image, "image", "",
		"The image of credkeeper that the nodes run, in this command's version. Defaults to the installed daemon's.")
	flags.StringSliceVar(&f.runner.PullSecrets, "image-pull-secret", nil,
		"A Secret in kube-system with which to pull that image. May be repeated.")
	flags.BoolVar(&f.runner.Manual, "manual", false,
		"Start no pods. Print each node's command instead, and wait for the node's report.")
	flags.IntVar(&f.runner.Parallel, "parallel", 5, "How many workers do a step at once.")

	flags = sections.FlagSet("gate")
	flags.BoolVar(&f.runner.RestartWorkloads, "restart-workloads", false,
		"Restart the Deployments, StatefulSets and DaemonSets that a gate names.")
	flags.DurationVar(&f.question.Settle, "settle", 2*time.Minute,
		"How long a change may take to reach the pods that read it.")
	flags.StringArrayVar(&f.question.KubeconfigFiles, "kubeconfig-file", nil,
		"A kubeconfig that the gates wait for you to update. May be repeated.")
	flags.StringArrayVar(&f.auditLogs.Paths, "audit-log", nil,
		"An API server's audit log, plain or gzipped. It shows who still calls with an old credential. "+
			"May be repeated.")
	flags.StringSliceVar(&f.question.Ignore, "ignore", nil,
		"The checks to waive, as in check-rotation. With nodes, the rotation goes on without nodes that are down.")
	options.AddAPIServerAddressesFlag(flags, &f.apiServerAddresses)
	flags.Lookup("api-server-addresses").Usage = "The API servers that the gates ask. " +
		"Give host:port separated by commas, 'endpoints' for the addresses of the Service kubernetes, " +
		"or 'none' for the kubeconfig's address alone. Defaults to endpoints if all of those answer."
	f.kubeconfigFlags.addFlags(sections)
}

func (f *driverFlags) validate() error {
	var errs []error
	refuse := func(isWrong bool, problem string) {
		if isWrong {
			errs = append(errs, errors.New(problem))
		}
	}
	refuse(f.dir == "", "--dir: name a directory for the rotation's files")
	refuse(strings.HasPrefix(f.dir, "~"), "--dir: the shell has not expanded the ~: write it as --dir ~/NAME")
	refuse(f.runner.Parallel < 1, "--parallel: use 1 or more")
	refuse(f.question.Settle < 0, "--settle: use 0 or more")
	refuse(f.question.JWKSSettle < 0, "--jwks-settle: use 0 or more")
	refuse(f.runner.Manual && f.runner.Image != "", "--image: with --manual no pods are started: leave one of them out")
	if len(f.auditLogs.Paths) > 0 {
		f.auditLogs.Stdin = os.Stdin
		f.question.AuditLogs = &f.auditLogs
		refuse(slices.Contains(f.auditLogs.Paths, "-") && !f.yes,
			"--audit-log: the standard input is needed for your answers: name a file, or pass --yes")
		if err := f.auditLogs.Validate(); err != nil {
			errs = append(errs, fmt.Errorf("--audit-log: %w", err))
		}
	}
	// The driver renews the reports of the nodes that are up. This limit is for the nodes that are down.
	f.question.MaxReportAge = 24 * time.Hour
	return errors.Join(errs...)
}

// runnerOptions completes the options from the flags. daemons are those that are installed in the cluster.
func (f *driverFlags) runnerOptions(env cli.Env, in io.Reader, daemons []rotation.Daemon) (rotation.Options, error) {
	settings := f.runner
	if settings.Image == "" && !settings.Manual {
		if len(daemons) == 0 {
			return settings, errors.New("--image: no credkeeper is installed whose image could be taken: " +
				"name the image, or pass --manual")
		}
		settings.Image = daemons[0].Container.Image
	}
	host, _ := os.Hostname() // The rest is unique by itself.
	settings.Identity = fmt.Sprintf("%s_%d_%s", host, os.Getpid(), utilrand.String(5))
	settings.Version = env.Factory.Version
	settings.WithoutAbsentNodes = slices.Contains(f.question.Ignore, "nodes")
	settings.Say = func(line string) { cli.Say(env.Out, "%s", line) }
	if !f.yes {
		settings.Confirm = prompt{in: bufio.NewReader(in), out: env.Out}.confirm
	}
	return settings, nil
}

type prompt struct {
	in  *bufio.Reader
	out io.Writer
}

func (p prompt) confirm(ctx context.Context, question string) error {
	cli.Say(p.out, "%s [y/N]", question)
	// A read cannot be cancelled, so it is left behind when the operator presses Ctrl-C.
	answers := make(chan string, 1)
	go func() {
		line, _ := p.in.ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("the answer was not yes: answer y, or pass --yes")
		}
		return nil
	}
}
