package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")

// blockWith returns the commands of a guide that have some text.
func blockWith(t *testing.T, guide, text string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "guides", guide))
	require.NoError(t, err)
	for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	require.FailNow(t, guide+" has no block with "+text)
	return ""
}

// terminal returns a function that runs commands as the guides' reader does: kubectl
// reaches home, and edge.conf is the target's. The function returns what they print.
func terminal(t *testing.T, home, target *site) func(commands string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "edge.conf"), harness.KubeconfigData(t, target.config), 0o600))
	require.NoError(t, os.Symlink(harness.Program(t, "kubectl"), filepath.Join(dir, "kubectl")))
	env := []string{
		"HOME=" + dir, "PATH=" + dir + ":" + os.Getenv("PATH"), "KUBECONFIG=" + harness.Kubeconfig(t, home.config),
	}
	return func(commands string) string {
		t.Helper()
		shell := exec.CommandContext(t.Context(), "sh", "-ec", commands)
		shell.Dir = dir
		shell.Env = env
		output, err := shell.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
}

func TestTheGuideDeletesArgoCDsOldAccountOnlyOnceTheSecretWorks(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("jq"); err != nil {
		t.Skip("the guide needs jq")
	}
	const guide = "issue-kubeconfig.md"
	home, target := newSite(t, harness.StartCluster(t, harness.ClusterOptions{}), "fleet"), inOwnCluster(t)
	home.flags = []string{"--fleet-namespaces=fleet"}
	run := terminal(t, home, target)
	run(`kubectl create namespace fleet
		kubectl create namespace argocd
		kubectl --kubeconfig edge.conf create clusterrole argocd-manager-role --verb='*' --resource=deployments`)

	// Argo CD dials an ingress with a CA of its own.
	var ingressRefuses atomic.Bool
	ingressCA, upstream := harness.NewCA(t, "ingress"), harness.Proxy(t, target.WithToken(""))
	ingress := ingressCA.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ingressRefuses.Load() {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		upstream.ServeHTTP(w, r)
	}))
	_, oldToken := target.ServiceAccount(t, kubeSystem, "argocd-manager")
	var config struct {
		BearerToken string            `json:"bearerToken"`
		TLS         map[string][]byte `json:"tlsClientConfig"`
	}
	config.BearerToken = oldToken
	config.TLS = map[string][]byte{"caData": ingressCA.PEM}
	encoded, err := json.Marshal(config)
	require.NoError(t, err)
	home.PutSecret(t, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "argocd", Name: "cluster-edge"},
		StringData: map[string]string{"name": "edge", "server": ingress.URL, "config": string(encoded)},
	})

	run(blockWith(t, guide, "create namespace gitops"))
	home.join(t, 0, target, "--issue-from=gitops")
	home.start(t, controllers("*", kubeconfigIssuer), "--kubeconfig-issuer-namespaces=fleet,argocd")
	proof := blockWith(t, guide, "proof.conf")
	assert.NotContains(t, run(proof), "deleted", "the Secret still has the old token")
	run(blockWith(t, guide, "credkeeper.dev/format=argocd"))

	ingressRefuses.Store(true)
	assert.NotContains(t, run(proof), "deleted", "the Secret's address does not take the new token")
	ingressRefuses.Store(false)
	assert.Contains(t, run(proof), "deleted")
	target.WaitForRevocation(t, oldToken)
}
