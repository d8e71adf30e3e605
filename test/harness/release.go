package harness

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
)

// Release is an earlier release, as git has it.
type Release struct{ Binary, Chart string }

// ErrNoRelease is what Released returns in a checkout without the project's history.
var ErrNoRelease = errors.New("the release is not in this checkout: use a clone with its whole history")

// ReleaseCommits returns the commit of each release, the last release first.
func ReleaseCommits(t T) []string {
	t.Helper()
	output, err := releasedScript(t, "list").Output()
	Check(t, err)
	commits := strings.Fields(string(output))
	Check(t, AtLeast(len(commits), 1))
	return commits
}

// Released builds the release at one of ReleaseCommits.
func Released(t T, commit string) (Release, error) {
	t.Helper()
	const notInCheckout = 3
	output, err := releasedScript(t, "binary", commit).Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		if exit.ExitCode() == notInCheckout {
			return Release{}, ErrNoRelease
		}
		t.Fatalf("building the release %s: %v\n%s", commit, err, exit.Stderr)
	}
	Check(t, err)
	binary := strings.TrimSpace(string(output))
	return Release{Binary: binary, Chart: filepath.Join(binary, "..", "..", "deploy", "chart")}, nil
}

func releasedScript(t T, args ...string) *exec.Cmd {
	t.Helper()
	return exec.CommandContext(t.Context(), filepath.Join(Root(t), "hack", "released.sh"), args...)
}
