package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestInputDurationsInDays(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.start(t, "--controllers=token-requestor", "--token-requestor-namespaces="+s.namespace,
		"--token-requestor-max-ttl=2d")
	s.ServiceAccount(t, s.namespace, "reader")
	request := harness.RequestSecret(s.namespace, "token", "reader", "token")
	request.Annotations["credkeeper.dev/token-ttl"] = "1d12h"
	request = s.PutSecret(t, request)
	s.WaitForNewToken(t, request, "token", "")
	expiry, err := time.Parse(time.RFC3339, s.CurrentSecret(t, request).Annotations["credkeeper.dev/token-expires-at"])
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(36*time.Hour), expiry, 5*time.Minute)
}

func TestInputTargetLabelInAnyLetterCase(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inNamespace(t)
	label := func(name, value string) *corev1.Secret {
		secret := home.secretFor(t, name, target)
		secret.Labels["credkeeper.dev/fleet-target"] = value
		return home.PutSecret(t, secret)
	}
	label("off", "False")
	mistyped, served := label("mistyped", "yes"), label("served", "True")
	d := home.start(t)
	d.WaitUntilServing(t, served)
	assert.Contains(t, home.WaitForEvent(t, mistyped, "TargetRefused").Message, `must be "true" or "false"`)
	d.WaitForMetric(t, 1, fleetTargets)

	home.WaitForEvent(t, label("served", "no"), "TargetRefused")
	d.WaitForMetric(t, 0, fleetTargets)
	d.WaitUntilServing(t, label("mistyped", "TRUE"))
}

// The kubeconfig is under Istio's key, both keys are in UTF-16, and the server's path has an @.
func TestInputTargetAsOtherToolsWriteIt(t *testing.T) {
	t.Parallel()
	const prefix = "/clusters/admin@edge"
	home, target := asHome(t), inNamespace(t)
	target.config = target.Intercept(t, target.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		http.StripPrefix(prefix, next).ServeHTTP(w, r)
	})
	target.config.Host += prefix
	bundle, _ := target.newBundle(t)
	secret := home.secretFor(t, "istio-remote-secret-edge", target)
	secret.Data = map[string][]byte{"edge": inUTF16(t, secret.Data["kubeconfig"]), "root-ca.crt": inUTF16(t, bundle)}
	home.start(t, "--root-ca-skip-verify").WaitUntilServing(t, home.PutSecret(t, secret))
	target.WaitForRootCA(t, target.namespace, bundle)
	target.output(t, 0, target.config, "status", "--target-namespace="+target.namespace)
}

func TestInputBundleInUTF16(t *testing.T) {
	t.Parallel()
	fromFile, fromConfigMap := inNamespace(t), inNamespace(t)
	bundle, _ := fromFile.newBundle(t)
	fromFile.start(t, controllers(rootCAPublisher), rootCAFlag(t, inUTF16(t, bundle)))
	fromConfigMap.PutConfigMap(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: fromConfigMap.namespace, Name: "source"},
		BinaryData: map[string][]byte{"ca.crt": inUTF16(t, bundle)},
	})
	fromConfigMap.start(t, controllers(rootCAPublisher), "--root-ca-configmap="+fromConfigMap.namespace+"/source")
	fromFile.WaitForRootCA(t, fromFile.namespace, bundle)
	fromConfigMap.WaitForRootCA(t, fromConfigMap.namespace, bundle)
}

func TestInputClusterAPIKubeconfigForPeopleIsNoTarget(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inNamespace(t)
	put := func(cluster string, kubeconfig []byte) *corev1.Secret {
		secret := home.secretFor(t, cluster+"-kubeconfig", target)
		secret.Labels = map[string]string{"cluster.x-k8s.io/cluster-name": cluster}
		secret.Data = map[string][]byte{"value": kubeconfig}
		return home.PutSecret(t, secret)
	}
	forPeople := put("edge-user", editedKubeconfig(t, target.config, func(c *clientcmdapi.Config) {
		c.AuthInfos["default"] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{Command: "absent"}}
	}))
	d := home.start(t, "--fleet-source=cluster-api")
	home.waitForRequest(t, harness.Query{Verb: "get", Resource: "secrets", Name: forPeople.Name})
	for _, cluster := range []string{"edge", "x-user"} {
		d.WaitUntilServing(t, put(cluster, harness.KubeconfigData(t, target.config)))
	}
	assert.Zero(t, seriesOf(t, d, forPeople))
	status := home.output(t, 0, home.config, append([]string{"status", "--fleet-source=cluster-api"}, home.flags...)...)
	assert.Equal(t, 2, strings.Count(status, "-kubeconfig"), status)
	assert.Contains(t, status, "x-user-kubeconfig")
}

func TestInputOfBadRequestsIsCountedByTargetAndNamespace(t *testing.T) {
	t.Parallel()
	const unhealthy = "credkeeper_kubeconfig_issuer_unhealthy_secrets"
	home := asHome(t)
	target, pasted := home.namespace+"/absent", "a pasted token"
	home.PutSecret(t, harness.KubeconfigRequest(home.namespace, "unserved", "apps/deployer", target))
	home.PutSecret(t, harness.KubeconfigRequest(home.namespace, "mistyped", "apps/deployer", pasted))
	d := home.start(t, "--controllers=kubeconfig-issuer", "--kubeconfig-issuer-namespaces="+home.namespace)
	d.WaitForMetric(t, 1, unhealthy, "state=failing", "secret_namespace="+home.namespace, "target="+target)
	d.WaitForMetric(t, 1, unhealthy, "state=invalid", "secret_namespace="+home.namespace)
	page, err := harness.Get(t.Context(), d.URL+"/metrics")
	require.NoError(t, err)
	assert.NotContains(t, page, pasted)
}
