package e2e

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// The test edits the Secret as Argo CD's commands do.
func TestArgoCDsSecretKeepsItsSettingsAndSurvivesItsCommands(t *testing.T) {
	t.Parallel()
	const requestLabel, argoLabel = "credkeeper.dev/kubeconfig-request", "argocd.argoproj.io/secret-type"
	home, target := asHome(t), inNamespace(t)
	user, _ := target.ServiceAccount(t, target.namespace, "argocd")
	target.Consent(t, target.namespace, "argocd", home.namespace+"/*")
	home.PutSecret(t, home.secretFor(t, "edge", target))
	secret := harness.KubeconfigRequest(home.namespace, "argo", target.namespace+"/argocd", home.namespace+"/edge")
	secret.Annotations["credkeeper.dev/format"] = "argocd"
	secret.Annotations["credkeeper.dev/restore-label"] = "true"
	secret.StringData = map[string]string{
		"config": `{"disableCompression": true, "execProviderConfig": {"command": "login"}}`,
	}
	secret = home.PutSecret(t, secret)
	home.start(t, controllers(kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+home.namespace)
	awaitTokenAfter := func(former string) string {
		var config struct{ BearerToken string }
		harness.Eventually(t, "a new token", func() error {
			require.NoError(t, json.Unmarshal(home.CurrentSecret(t, secret).Data["config"], &config))
			return harness.Equal(config.BearerToken != former, true)
		})
		return config.BearerToken
	}
	first := awaitTokenAfter("")
	filled := home.CurrentSecret(t, secret)
	assert.Equal(t, "cluster", filled.Labels[argoLabel])
	assert.Contains(t, string(filled.Data["config"]), `"disableCompression":true`)
	assert.NotContains(t, string(filled.Data["config"]), "execProviderConfig")

	// argocd cluster set --label
	home.PatchSecret(t, secret, `{"metadata": {"labels": {"`+requestLabel+`": null, "team": "a"}}}`)
	harness.Eventually(t, "the label to be back", func() error {
		return harness.Equal(home.CurrentSecret(t, secret).Labels[requestLabel], "true")
	})

	// argocd cluster rm
	home.PatchSecret(t, secret, `{"metadata": {"labels": {"`+argoLabel+`": null}}}`)
	home.Annotate(t, secret, "credkeeper.dev/token-renew-at", longAgo)
	second := awaitTokenAfter(first)
	assert.NotContains(t, home.CurrentSecret(t, secret).Labels, argoLabel)
	assert.Equal(t, user, target.WhoIs(t, second))
	assert.Empty(t, target.requests(t, harness.Query{Verb: "delete", Resource: "secrets"}), "an anchor was deleted")

	home.PatchSecret(t, secret, `{"metadata": {"labels": {"`+requestLabel+`": "false"}}}`)
	home.WaitForEvent(t, secret, "KubeconfigRevoked")
	target.WaitForRevocation(t, second)
}
