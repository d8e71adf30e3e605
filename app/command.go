// Package app is the credkeeper command: the daemon and its subcommands.
package app

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/cmd/checkrotation"
	"github.com/credkeeper/credkeeper/app/internal/cmd/inventory"
	"github.com/credkeeper/credkeeper/app/internal/cmd/join"
	"github.com/credkeeper/credkeeper/app/internal/cmd/leave"
	"github.com/credkeeper/credkeeper/app/internal/cmd/legacytokens"
	"github.com/credkeeper/credkeeper/app/internal/cmd/node"
	"github.com/credkeeper/credkeeper/app/internal/cmd/rotate"
	"github.com/credkeeper/credkeeper/app/internal/cmd/status"
	versioncmd "github.com/credkeeper/credkeeper/app/internal/cmd/version"
	"github.com/credkeeper/credkeeper/app/internal/cmd/waitrootca"
	"github.com/credkeeper/credkeeper/internal/printable"
	"github.com/credkeeper/credkeeper/options"
)

const daemonLong = `credkeeper keeps a Kubernetes cluster's credentials in order. It deletes expired
bootstrap tokens, publishes the root CA to every namespace, keeps the date since
which legacy tokens are tracked, and keeps tokens and kubeconfigs fresh.

Without a command it runs as a daemon, for one cluster or for a fleet, until it is
stopped. The flags below are the daemon's. For a command's own flags, run
credkeeper COMMAND --help.`

const daemonExample = `  # Log what the default controllers would change in a cluster, and change nothing.
  credkeeper --kubeconfig admin.conf --dry-run

  # Only publish a bundle of root CAs to every namespace.
  credkeeper --controllers root-ca-cert-publisher --root-ca-file bundle.pem

  # Serve every cluster that has joined the fleet in the namespace fleet.
  credkeeper --controllers '*,kubeconfig-issuer' \
    --fleet-namespaces fleet --kubeconfig-issuer-namespaces fleet`

// version is set by the linker.
var version string

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "dev")
	}
	return cmp.Or(version, "dev")
}

// NewCommand returns the command. It runs until its context ends.
func NewCommand() *cobra.Command {
	command := newDaemonCommand()
	current := currentVersion()
	command.AddCommand(
		status.NewCommand(current),
		waitrootca.NewCommand(current),
		checkrotation.NewCommand(current),
		inventory.NewCommand(current),
		legacytokens.NewCommand(current),
		join.NewCommand(current, grantsForTarget),
		leave.NewCommand(current),
		rotate.NewCommand(current),
		node.NewCommand(current),
		versioncmd.NewCommand(current),
	)
	return command
}

func newDaemonCommand() *cobra.Command {
	opts, sections := options.New()
	generic := sections.FlagSet("generic")
	showHelp := generic.BoolP("help", "h", false, "Print this help and exit.")
	showVersion := generic.Bool("version", false, "Print the version and exit.")
	generic.Lookup("controllers").Usage += " " + describeControllers()

	command := &cobra.Command{
		Use:          "credkeeper",
		Long:         daemonLong,
		Example:      daemonExample,
		SilenceUsage: true,
		// cobra would stop at the first bad flag, while parseAll names them all.
		DisableFlagParsing:         true,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(command *cobra.Command, args []string) error {
			// A first argument that is no flag is a mistyped subcommand, and the flags after it are not the daemon's.
			if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
				return strayArgument(command, args[0])
			}
			parseErr := parseAll(command, args)
			switch {
			case *showHelp:
				return command.Help()
			case *showVersion:
				return versioncmd.Print(command.OutOrStdout(), currentVersion())
			}
			return validateAndRun(command, opts, parseErr)
		},
	}
	cli.SetFlagsAndHelp(command, sections)
	return command
}

// validateAndRun runs the daemon, unless a flag is bad. It names the errors of parsing together with the others.
func validateAndRun(command *cobra.Command, opts *options.Options, parseErr error) error {
	opts.Fleet.NameLease(command.Flags())
	chosen, choiceErr := choose(opts)
	if err := errors.Join(parseErr, opts.Validate(), choiceErr); err != nil {
		return fmt.Errorf("bad flags (see --help):\n%w", err)
	}
	streams := &logsapi.LoggingOptions{ErrorStream: printable.Log(os.Stderr), InfoStream: printable.Log(os.Stdout)}
	if err := logsapi.ValidateAndApplyWithOptions(&opts.Logging.LoggingConfiguration, streams, nil); err != nil {
		return err
	}
	defer klog.Flush()
	tuneProcess(opts)
	// From here on, errors go to the log, in its format.
	command.SilenceErrors = true
	err := run(command.Context(), opts, chosen, command.Flags())
	if err != nil {
		klog.Background().Error(nil, "Cannot run: "+err.Error())
	}
	return err
}
