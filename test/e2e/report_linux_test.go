package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/credkeeper/credkeeper/test/harness"
)

// openTerminal returns the two ends of a new pseudo-terminal.
func openTerminal(t *testing.T) (screen, terminal *os.File) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, screen.Close()) })
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	return screen, terminal
}

func TestReportDrawsABarOnATerminal(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.PutConfigMap(t, rootCA(s.namespace, s.CA.PEM))
	screen, terminal := openTerminal(t)
	command := exec.CommandContext(t.Context(), harness.Binary(t), "wait-root-ca", "--timeout=0",
		rootCAFlag(t, s.CA.PEM), "--target-namespace="+s.namespace, "--kubeconfig="+harness.Kubeconfig(t, s.config))
	command.Env, command.Stdout = []string{"HOME=" + t.TempDir()}, terminal
	require.NoError(t, command.Run())
	require.NoError(t, terminal.Close())

	shown, err := io.ReadAll(screen)
	require.ErrorIs(t, err, unix.EIO, "how a terminal ends")
	assert.Contains(t, string(shown), "\r["+strings.Repeat("#", 30)+"] 1 of 1 namespaces")
}
