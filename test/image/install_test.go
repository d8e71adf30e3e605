// Package image tests the ways in which users get the daemon: the image and `go install`.
package image

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestGoInstallWorksFromAClone(t *testing.T) {
	t.Parallel()
	root, clone, bin := harness.Root(t), t.TempDir(), t.TempDir()
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		t.Skipf("there is no repository to clone: %v", err)
	}
	for _, argv := range [][]string{
		{"git", "clone", "--quiet", root, clone},
		{"go", "-C", clone, "install", "./cmd/credkeeper"},
	} {
		command := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		command.Env = append(os.Environ(), "GOBIN="+bin, "GOWORK=off")
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%v: %s", argv, output)
	}
	installed := harness.StartProcess(t, filepath.Join(bin, "credkeeper"), []string{"--version"}, nil)
	assert.Zero(t, installed.Wait(t))
	assert.Regexp(t, `^credkeeper \S+`, installed.Log(t))
}
