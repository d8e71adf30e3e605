package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestEmbeddingExampleCleansTokens(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "embed")
	build := exec.CommandContext(t.Context(), "go", "-C", harness.Root(t), "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./examples/embed")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	s := inNamespace(t)
	example := harness.StartProcess(t, binary, []string{"-namespace=" + s.namespace, harness.Kubeconfig(t, s.config)}, nil)
	s.expectCleaning(t)
	assert.Zero(t, example.Stop(t))
}
