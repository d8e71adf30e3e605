package app

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// forEachCommand runs a subtest for the daemon, and one for each subcommand.
func forEachCommand(t *testing.T, test func(*testing.T, *cobra.Command)) {
	for commands := []*cobra.Command{NewCommand()}; len(commands) > 0; {
		command := commands[0]
		commands = append(commands[1:], command.Commands()...)
		t.Run(command.Name(), func(t *testing.T) { test(t, command) })
	}
}

var sectionHeading = regexp.MustCompile(`(?m)^[A-Z][\w ]+ flags:$`)

func TestHelpSaysWhatACommandDoesAndGroupsItsFlags(t *testing.T) {
	forEachCommand(t, func(t *testing.T, command *cobra.Command) {
		help, err := execute(t, append(strings.Fields(command.CommandPath())[1:], "--help")...)
		expect.NoError(t, err)
		expect.Equal(t, "Long says more than Short", len(command.Long) > len(command.Short), true)
		expect.Error(t, errors.New(help), command.Long, "Usage:\n  "+command.UseLine(), "Examples:\n"+command.Example)
		for _, sub := range command.Commands() {
			expect.Error(t, errors.New(help), "\n  "+sub.Name()+" ", sub.Short)
		}

		sections := sectionHeading.Split(help, -1)[1:]
		expect.Equal(t, "has several sections", len(sections) > 1, command.HasFlags())
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			entry := regexp.MustCompile(`(?m)^ +(-\w, )?--` + flag.Name + `[ \[]`)
			listed := len(entry.FindAllString(strings.Join(sections, ""), -1))
			if !flag.Hidden && listed != 1 {
				t.Errorf("the sections list --%s %d times", flag.Name, listed)
			}
		})
	})
}

func TestExamplesAreCommandLinesThatParse(t *testing.T) {
	forEachCommand(t, func(t *testing.T, command *cobra.Command) {
		var examples int
		for line := range strings.Lines(strings.NewReplacer("\\\n", "", "'", "").Replace(command.Example)) {
			words := strings.Fields(line)
			if len(words) == 0 || words[0] == "#" {
				continue
			}
			examples++
			expect.Equal(t, "program", words[0], "credkeeper")
			found, args, err := NewCommand().Find(words[1:])
			expect.NoError(t, err)
			// A command that only groups others shows them in its examples.
			isGrouped := command.HasParent() && found.Parent() != nil && found.Parent().Name() == command.Name()
			if !isGrouped {
				expect.Equal(t, "command", found.Name(), command.Name())
			}
			expect.NoError(t, found.Flags().Parse(args))
			expect.NoError(t, found.ValidateArgs(found.Flags().Args()))
		}
		expect.Equal(t, "has an example", examples > 0, true)
	})
}

func TestCobrasOwnCommandsKeepTheirHelp(t *testing.T) {
	help, err := execute(t, "completion", "--help")
	expect.NoError(t, err)
	expect.Error(t, errors.New(help), "Available Commands:", "zsh")
}
