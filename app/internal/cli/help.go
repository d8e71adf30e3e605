package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/term"
)

// SetFlagsAndHelp adds the flags of all sections to a command, and has its help list them by section.
func SetFlagsAndHelp(command *cobra.Command, sections cliflag.NamedFlagSets) {
	for _, name := range sections.Order {
		sections.FlagSet(name).VisitAll(func(flag *pflag.Flag) { command.Flags().AddFlag(withDays(flag)) })
	}
	cobrasHelp := command.HelpFunc()
	command.SetHelpFunc(func(asked *cobra.Command, args []string) {
		// cobra's own subcommands, such as completion, inherit this function.
		if asked != command {
			cobrasHelp(asked, args)
			return
		}
		_, _ = io.WriteString(command.OutOrStdout(), helpText(command, sections))
	})
}

func helpText(command *cobra.Command, sections cliflag.NamedFlagSets) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\nUsage:\n  %s\n", command.Long, command.UseLine())
	if command.HasAvailableSubCommands() {
		fmt.Fprintf(&text, "  %s COMMAND [flags]\n\nCommands:\n", command.CommandPath())
	}
	for _, sub := range command.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(&text, "  %-*s  %s\n", sub.NamePadding(), sub.Name(), sub.Short)
		}
	}
	fmt.Fprintf(&text, "\nExamples:\n%s\n", command.Example)
	columns, _, _ := term.TerminalSize(command.OutOrStdout()) // Off a terminal it is 0, and no line is wrapped.
	cliflag.PrintSections(&text, sections, columns)
	return text.String()
}
