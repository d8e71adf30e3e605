// Package version is the subcommand `credkeeper version`.
package version

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
)

const (
	long    = `Print the version of this program. It contacts no cluster, so a running daemon may have another version.`
	example = `  # Print the version.
  credkeeper version`
)

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Long: long, Example: example}
	return cli.NewCommand(version, command, versionOptions{version})
}

// Print writes the line that both `credkeeper version` and `credkeeper --version` print.
func Print(out io.Writer, version string) error {
	_, err := fmt.Fprintln(out, "credkeeper", version)
	return err
}

type versionOptions struct{ version string }

func (versionOptions) AddFlags(*cliflag.NamedFlagSets)         {}
func (versionOptions) Validate([]string, *pflag.FlagSet) error { return nil }

func (o versionOptions) Run(_ context.Context, env cli.Env) error { return Print(env.Out, o.version) }
