// Command manual keeps README.md and docs/ true to the code. Run it at the root of the repository.
//
//	manual generate   rewrites the generated sections of the reference
//	manual verify     reports stale sections, broken links, and names that the reference lacks or has invented
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/credkeeper/credkeeper/app"
)

// sections are the generated parts of the manual.
var sections = []section{
	{page: "docs/reference/commands.md", name: "commands", render: renderCommands},
	{page: "docs/reference/values.md", name: "values", render: renderValues},
	{page: "docs/reference/metrics.md", name: "metrics", render: renderMetrics},
	{page: "docs/reference/metrics.md", name: "alerts", render: renderAlerts},
	{page: "docs/reference/permissions.md", name: "rules", render: renderRules},
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	repo := os.DirFS(".")
	switch {
	case len(args) == 1 && args[0] == "generate":
		return generate(ctx, repo)
	case len(args) == 1 && args[0] == "verify":
		return errors.Join(checkSections(ctx, repo, sections), checkLinks(repo), checkNames(repo))
	case len(args) > 0 && args[0] == daemonCommand:
		daemon := app.NewCommand()
		daemon.SetArgs(args[1:])
		return daemon.ExecuteContext(ctx)
	}
	return errors.New("usage: manual generate|verify")
}

func generate(ctx context.Context, repo fs.FS) error {
	for _, s := range sections {
		_, fresh, err := s.refresh(ctx, repo)
		if err != nil {
			return err
		}
		if err := os.WriteFile(s.page, []byte(fresh), 0o644); err != nil {
			return err
		}
	}
	return nil
}
