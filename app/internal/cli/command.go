// Package cli holds what the subcommands share: how a command is built and its help laid out, the client factory,
// reading a whole fleet, polling, printing, and dry runs. Each subcommand has a package under ../cmd.
package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/credkeeper/credkeeper/internal/printable"
	"github.com/credkeeper/credkeeper/internal/quietlog"
)

// Options hold the flags of one subcommand, and do its work.
type Options interface {
	// AddFlags puts each flag in a named section of the help.
	AddFlags(sections *cliflag.NamedFlagSets)
	// Validate checks the arguments and the parsed flags. It may read files, but contacts no cluster.
	Validate(args []string, flags *pflag.FlagSet) error
	// Run is called only if Validate has passed.
	Run(ctx context.Context, env Env) error
}

// Env is what a running command works with.
type Env struct {
	Factory Factory
	// Out takes the result, and ErrOut takes progress that must stay out of it.
	Out, ErrOut io.Writer
}

// NewCommand gives a command, which has its name and its help texts, the flags and the behaviour of options.
// Unless command.Args is set, the command takes no arguments.
func NewCommand(version string, command *cobra.Command, options Options) *cobra.Command {
	var sections cliflag.NamedFlagSets
	options.AddFlags(&sections)
	SetFlagsAndHelp(command, sections)
	completeFormats(command)
	if command.Args == nil {
		command.Args = cobra.NoArgs
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := options.Validate(args, command.Flags()); err != nil {
			return printableError(err)
		}
		// The log has client-go's lines, such as the API server's warnings.
		logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(printable.Log(command.ErrOrStderr()))))
		ctx := quietlog.Context(klog.NewContext(command.Context(), logger))
		return printableError(options.Run(ctx, Env{
			Factory: Factory{Version: version, Command: command.Name()},
			Out:     command.OutOrStdout(),
			ErrOut:  command.ErrOrStderr(),
		}))
	}
	return command
}

// NewGroup gives a command, which has its name and its help texts, subcommands and no work of its own.
func NewGroup(command *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	// Without these two, cobra would answer a mistyped subcommand with the help and exit 0.
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	command.AddCommand(subcommands...)
	SetFlagsAndHelp(command, cliflag.NamedFlagSets{})
	return command
}

// printableError makes an error safe for a terminal, since it may quote text from a cluster.
func printableError(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(printable.Error(err))
}
