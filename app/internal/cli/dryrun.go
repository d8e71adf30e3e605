package cli

import (
	"io"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/cache"
)

// AddDryRunFlag adds --dry-run to a command that writes.
func AddDryRunFlag(flags *pflag.FlagSet, dryRun *bool) {
	flags.BoolVar(dryRun, "dry-run", false, "Print what would change, and change nothing.")
}

// Changes makes a command's writes, and prints a line for each. In a dry run it only prints.
type Changes struct {
	Out    io.Writer
	DryRun bool
}

// Make calls write, unless this is a dry run. If that does not fail, it prints the change.
func (c Changes) Make(verb, kind string, name cache.ObjectName, write func() error) error {
	if !c.DryRun {
		if err := write(); err != nil {
			return err
		}
	}
	c.Print(verb, kind, name)
	return nil
}

// Print writes a line such as "created   Role team/reader".
func (c Changes) Print(verb, kind string, name cache.ObjectName) {
	note := ""
	if c.DryRun {
		note = " (dry run)"
	}
	Say(c.Out, "%-9s %s %s%s", verb, kind, name, note)
}
