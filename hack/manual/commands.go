package main

import (
	"context"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/credkeeper/credkeeper/app"
)

// renderCommands gives the help of the daemon and of each subcommand.
func renderCommands(context.Context, fs.FS) (string, error) {
	daemon := app.NewCommand()
	var page strings.Builder
	index := newTable("Command", "What it does")
	index.row("[`credkeeper`](#credkeeper)", "Run the daemon")
	for _, command := range subcommands(daemon) {
		path := command.CommandPath()
		index.row(fmt.Sprintf("[%s](#%s)", code(path), anchorFor(path, nil)), escape(command.Short))
	}
	page.WriteString(index.String())

	for _, command := range append([]*cobra.Command{daemon}, subcommands(daemon)...) {
		describeCommand(&page, command)
		if err := listFlags(&page, command); err != nil {
			return "", err
		}
	}
	return page.String(), nil
}

// subcommands returns the commands below parent, each followed by its own.
func subcommands(parent *cobra.Command) (all []*cobra.Command) {
	for _, command := range parent.Commands() {
		all = append(all, command)
		all = append(all, subcommands(command)...)
	}
	return all
}

func describeCommand(page *strings.Builder, command *cobra.Command) {
	description := command.Long
	if description == "" {
		description = command.Short + "."
	}
	fmt.Fprintf(page, "\n## %s\n\n%s\n", command.CommandPath(), escape(strings.TrimSpace(description)))
	if command.Example == "" {
		return
	}
	page.WriteString("\n```sh\n")
	for line := range strings.SplitSeq(strings.Trim(command.Example, "\n"), "\n") {
		page.WriteString(strings.TrimPrefix(line, "  ") + "\n")
	}
	page.WriteString("```\n")
}

var (
	groupLine = regexp.MustCompile(`(?m)^\w.* flags:$`)
	// flagLine matches the line of the help that introduces a flag, and not the further indented text below it.
	flagLine = regexp.MustCompile(`(?m)^  (?:-\w,|   ) --([\w-]+)`)
)

// listFlags lists a command's flags in groups. Only the command's help knows those, so it reads them from there.
func listFlags(page *strings.Builder, command *cobra.Command) error {
	var help strings.Builder
	command.SetOut(&help)
	if err := command.Help(); err != nil {
		return err
	}
	titles := groupLine.FindAllString(help.String(), -1)
	if len(titles) == 0 && command.HasAvailableFlags() {
		return fmt.Errorf("the help of %s has no groups of flags", command.CommandPath())
	}
	for i, group := range groupLine.Split(help.String(), -1)[1:] {
		flags := newTable("Flag", "Default", "Meaning")
		for _, match := range flagLine.FindAllStringSubmatch(group, -1) {
			flag := command.Flags().Lookup(match[1])
			names := []string{"--" + flag.Name}
			if flag.Shorthand != "" {
				names = append(names, "-"+flag.Shorthand)
			}
			flags.row(code(names...), code(strings.Trim(flag.DefValue, "[]")), escape(flag.Usage))
		}
		fmt.Fprintf(page, "\n### %s\n\n%s", strings.TrimSuffix(titles[i], ":"), flags)
	}
	return nil
}
