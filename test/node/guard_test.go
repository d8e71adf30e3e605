package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// TestAKilledTestLeavesNoNode runs another test of this package, and kills that while its cluster is starting.
func TestAKilledTestLeavesNoNode(t *testing.T) {
	t.Parallel()
	temp := t.TempDir()
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestOnlyPublisherStartsBeforeThePodNetwork$")
	victim.Env = append(os.Environ(), "TMPDIR="+temp, "GOTMPDIR=", "E2E_NODES_DIR=")
	require.NoError(t, victim.Start())

	var home string
	harness.EventuallyWithin(t, patience, "cp1 to boot", func() error {
		booted, _ := filepath.Glob(filepath.Join(temp, "*", "*", "nodes", "cp1", "contained"))
		if len(booted) == 0 {
			return errors.New("it has not booted")
		}
		home = filepath.Dir(booted[0])
		return nil
	})
	cgroups, err := os.ReadFile(filepath.Join(home, "cgroups"))
	require.NoError(t, err)
	require.NoError(t, victim.Process.Kill())
	require.ErrorContains(t, victim.Wait(), "killed")

	// A cgroup can be removed only when its processes have ended.
	harness.EventuallyWithin(t, patience, "the cluster to be taken down", func() error {
		for _, path := range append(strings.Fields(string(cgroups)), filepath.Dir(home)) {
			if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s is left", path)
			}
		}
		return nil
	})
}
