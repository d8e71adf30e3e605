// Package node is the subcommand `credkeeper node`, whose own subcommands run on a kubeadm node.
package node

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
)

const long = `Work with the files of a kubeadm node. Run these commands as root on the node, or
in a pod that has the node's file system and its processes.`

const example = `  # Show the credentials of this node.
  credkeeper node report`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewGroup(&cobra.Command{
		Use:     "node",
		Short:   "Work with the files of a kubeadm node, as root on that node",
		Long:    long,
		Example: example,
	}, newReportCommand(version), newStepCommand(version), newReadmitCommand(version))
}

func addRootFlag(flags *pflag.FlagSet, root *string) {
	flags.StringVar(root, "root", "/", "The directory that holds the node's file system, /proc included.")
}

func validateRoot(root string) error {
	if root == "" {
		return errors.New("--root: name a directory, or leave the flag out")
	}
	return nil
}
