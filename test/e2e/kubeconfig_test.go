package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

// kubeconfigs are files for two users of one server. The audit log tells
// which of them a daemon chose.
type kubeconfigs struct {
	right, wrong string
	// both has the contexts "right" and "wrong", of which "wrong" is current.
	both string
	// pointer holds nothing but "right" as the current context.
	pointer string
}

func newKubeconfigs(t *testing.T) (files kubeconfigs, right, wrong *site) {
	t.Helper()
	right, wrong = inNamespace(t), inNamespace(t)
	return kubeconfigs{
		right:   harness.Kubeconfig(t, right.config),
		wrong:   harness.Kubeconfig(t, wrong.config),
		both:    harness.KubeconfigWithContexts(t, "wrong", map[string]*rest.Config{"right": right.config, "wrong": wrong.config}),
		pointer: harness.KubeconfigWithContexts(t, "right", nil),
	}, right, wrong
}

// homeWith returns a HOME variable under which .kube/config is kubeconfig.
func homeWith(t *testing.T, kubeconfig string) string {
	t.Helper()
	home := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(home, ".kube"), 0o700))
	require.NoError(t, os.Symlink(kubeconfig, filepath.Join(home, ".kube", "config")))
	return "HOME=" + home
}

func TestKubeconfigResolution(t *testing.T) {
	t.Parallel()
	for name, choose := range map[string]func(*testing.T, kubeconfigs) (env string, args []string){
		"the flag beats the variable": func(_ *testing.T, k kubeconfigs) (string, []string) {
			return "KUBECONFIG=" + k.wrong, []string{"--kubeconfig=" + k.right}
		},
		"the variable is a list": func(_ *testing.T, k kubeconfigs) (string, []string) {
			return "KUBECONFIG=" + k.pointer + ":" + k.both, nil
		},
		"the home directory comes last": func(t *testing.T, k kubeconfigs) (string, []string) {
			return homeWith(t, k.right), nil
		},
		"a context is chosen": func(_ *testing.T, k kubeconfigs) (string, []string) {
			return "KUBECONFIG=" + k.both, []string{"--context=right"}
		},
		"a target alone is home too": func(_ *testing.T, k kubeconfigs) (string, []string) {
			return "KUBECONFIG=" + k.wrong, []string{"--target-kubeconfig=" + k.both, "--target-context=right"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			files, right, wrong := newKubeconfigs(t)
			env, args := choose(t, files)
			// The Prometheus Secret is what shows where home is.
			home := []string{"--prometheus-url=" + right.CA.Serve(t, &listener{}).URL, right.putPrometheusToken(t, "unused")}
			harness.LaunchDaemon(t, []string{env}, slices.Concat(right.flags, home, args)...)

			right.waitForRequest(t, harness.Query{Verb: "delete", Name: right.expectCleaning(t).Name})
			right.waitForRequest(t, harness.Query{Verb: "watch", Name: prometheusSecret})
			assert.Empty(t, wrong.requests(t, harness.Query{}))
		})
	}
}

func TestABrokenKubeconfigNeverFallsThrough(t *testing.T) {
	t.Parallel()
	files, fallback, _ := newKubeconfigs(t)
	missing := filepath.Join(t.TempDir(), "missing")
	empty := harness.WriteFile(t, "empty", nil)
	garbled := harness.WriteFile(t, "garbled", []byte("{not yaml"))
	for _, broken := range []struct{ variable, arg, named string }{
		{files.right, "--kubeconfig=" + missing, missing},
		{files.right, "--kubeconfig=" + empty, empty},
		{files.right, "--target-kubeconfig=" + garbled, garbled},
		{files.right, "--context=nowhere", "nowhere"},
		{missing, "-v=0", missing},
	} {
		env := []string{homeWith(t, files.right), "KUBECONFIG=" + broken.variable}
		d := harness.LaunchDaemon(t, env, append(fallback.flags, broken.arg)...)
		assert.Positive(t, d.Wait(t), broken.arg)
		assert.Contains(t, d.Log(t), broken.named)
	}
	assert.Empty(t, fallback.requests(t, harness.Query{}))
}
