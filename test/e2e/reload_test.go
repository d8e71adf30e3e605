package e2e

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	reloadFailingMetric = "credkeeper_file_reload_failing"
	targetKubeconfig    = "file=target-kubeconfig"
)

// startFollowing runs the cleaner on a target kubeconfig, and returns its path.
func (s *site) startFollowing(t *testing.T) (*harness.Daemon, string) {
	t.Helper()
	path := harness.Kubeconfig(t, s.config)
	return s.peer(t).startCleaner(t, "--target-kubeconfig="+path), path
}

func kubeconfigText(t *testing.T, config *rest.Config) []byte {
	t.Helper()
	text, err := os.ReadFile(harness.Kubeconfig(t, config))
	require.NoError(t, err)
	return text
}

// expectToAct waits until s's user renews and deletes. An open watch keeps its first user.
func (s *site) expectToAct(t *testing.T) {
	t.Helper()
	s.waitForRequest(t, harness.Query{Verb: "update", Resource: "leases"})
	s.waitForRequest(t, harness.Query{Verb: "delete", Name: s.expectCleaning(t).Name})
}

func TestNewTargetCredentialsAreTakenUp(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d, path := s.startFollowing(t)
	s.expectToAct(t)

	byCertificate, byToken, byNextToken := s.peer(t), s.peer(t), s.peer(t)
	byToken.useServiceAccount(t, s.namespace)
	user, token := s.ServiceAccount(t, s.namespace, "next")
	s.Grant(t, user, s.namespace, harness.Rule("*.*", "*"))
	byNextToken.user, byNextToken.config = user, s.WithToken(token)

	for _, next := range []*site{byCertificate, byToken, byNextToken} {
		harness.ReplaceFile(t, path, kubeconfigText(t, next.config))
		next.expectToAct(t)
	}
	assert.Len(t, d.LogLines(t, `"Leading"`), 1, "a change of credentials must not end the term")
}

func TestABrokenTargetKubeconfigIsRefused(t *testing.T) {
	t.Parallel()
	const unknownToken = "no-server-knows-this-token"
	wrongCA, otherServer := shared.WithToken(unknownToken), shared.Admin(t)
	wrongCA.CAData = harness.NewCA(t, "wrong").PEM
	otherServer.Host = shared.CA.Serve(t, &listener{}).URL
	for name, broken := range map[string][]byte{
		"empty":          nil,
		"not YAML":       []byte("{token: " + unknownToken),
		"unknown token":  kubeconfigText(t, shared.WithToken(unknownToken)),
		"wrong CA too":   kubeconfigText(t, wrongCA),
		"another server": kubeconfigText(t, otherServer),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := inNamespace(t)
			d, path := s.startFollowing(t)
			d.WaitForMetric(t, 0, reloadFailingMetric, targetKubeconfig)

			harness.ReplaceFile(t, path, broken)
			d.WaitForMetric(t, 1, reloadFailingMetric, targetKubeconfig)
			event := s.WaitForEvent(t, &metav1.ObjectMeta{Namespace: s.namespace, Name: s.namespace}, "KubeconfigRefused")
			assert.Contains(t, event.Message, path)
			assert.NotContains(t, event.Message+d.Log(t), unknownToken)
			s.expectToAct(t)
			d.WaitUntilReady(t)

			harness.ReplaceFile(t, path, kubeconfigText(t, s.config))
			d.WaitForMetric(t, 0, reloadFailingMetric, targetKubeconfig)
		})
	}
}

func TestAChangeOfTheServingCAIsSurvived(t *testing.T) {
	t.Parallel()
	target := inOwnCluster(t)
	// The target's CA is inline, and home's is a file that its kubeconfig names.
	home := target.peer(t)
	home.config.CAData, home.config.CAFile = nil, harness.WriteFile(t, "ca.crt", target.CA.PEM)
	path := harness.Kubeconfig(t, target.config)
	p := home.startSecure(t, "--target-kubeconfig="+path)
	target.expectCleaning(t)

	next := harness.NewCA(t, "next")
	target.SwapCA(t, next)
	// Open connections would hide the change.
	target.APIServer.Kill(t)
	target.APIServer.Start(t)
	waitUntilUnready(t, p.Daemon, tokenCleaner, "certificate")

	target.config.CAData = next.PEM
	harness.ReplaceFile(t, path, kubeconfigText(t, target.config))
	harness.ReplaceFile(t, home.config.CAFile, next.PEM)
	target.expectCleaning(t)
	p.WaitUntilReady(t)
	p.waitFor(t, http.StatusOK, "/metrics", home.caller(t, "/metrics"))
}
