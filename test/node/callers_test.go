package node

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// A caller is a pod that runs ./caller, and writes the outcome of each call to /var/log/calls/NAME on its node.

// The callers of testdata/callers.yaml.
const (
	rereads   = "rereads"
	readsOnce = "reads-once"
)

// unknownAuthority is in the error of a Go client that does not trust the server's CA.
const unknownAuthority = "certificate signed by unknown authority"

// build compiles one of the programs in this directory.
func build(t *testing.T, program string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), program)
	command := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", path, "./"+program)
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return path
}

// calls returns the outcomes of a caller's calls, one a line.
func (n *node) calls(caller string) string { return n.log(filepath.Join("calls", caller)) }

// awaitCalls waits for several good calls in a row from each caller, from now on.
func (n *node) awaitCalls(callers ...string) {
	n.t.Helper()
	before := map[string]int{}
	for _, caller := range callers {
		before[caller] = len(n.calls(caller))
	}
	for _, caller := range callers {
		harness.EventuallyWithin(n.t, patience, "good calls from "+caller, func() error {
			return harness.Equal(strings.HasSuffix(n.calls(caller)[before[caller]:], strings.Repeat("ok\n", 4)), true)
		})
	}
}

// lockedOut reports whether a caller has ever met an API server that it did not trust.
func (n *node) lockedOut(caller string) bool {
	return strings.Contains(n.calls(caller), unknownAuthority)
}

// awaitLockout waits until each caller has met an API server that it does not trust.
func (n *node) awaitLockout(callers ...string) {
	n.t.Helper()
	for _, caller := range callers {
		harness.Eventually(n.t, caller+" to be locked out", func() error {
			return harness.Equal(n.lockedOut(caller), true)
		})
	}
}
