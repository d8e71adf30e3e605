package e2e

import (
	"encoding/base64"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const bootstrapSigner = "bootstrap-signer-controller"

func clusterInfoKubeconfig(ca []byte) string {
	return "apiVersion: v1\nkind: Config\nclusters:\n- name: \"\"\n  cluster:\n    server: https://192.0.2.1:6443\n    certificate-authority-data: " +
		base64.StdEncoding.EncodeToString(ca) + "\n"
}

func (s *site) createSigningToken(t *testing.T) (signatureKey string) {
	t.Helper()
	token := harness.BootstrapToken(kubeSystem, harness.In(time.Hour))
	token.Data["usage-bootstrap-signing"] = []byte("true")
	return "jws-kubeconfig-" + string(s.PutSecret(t, token).Data["token-id"])
}

func (s *site) waitForSignature(t *testing.T, key string) (info *corev1.ConfigMap) {
	t.Helper()
	harness.Eventually(t, key, func() (err error) {
		if info, err = s.Client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(t.Context(), "cluster-info", metav1.GetOptions{}); err != nil {
			return err
		}
		return harness.AtLeast(len(info.Data[key]), 1)
	})
	return info
}

// Depends on the version: KCM must compute the same signatures.
func TestSignerAgreesWithKCM(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.PutConfigMap(t, configMap(metav1.NamespacePublic, "cluster-info", map[string]string{"kubeconfig": clusterInfoKubeconfig(s.CA.PEM)}))
	first := s.createSigningToken(t)
	assert.Regexp(t, `no signature: +1\n`, s.output(t, 0, s.Admin(t), "status"))

	bundle, flag := s.newBundle(t)
	s.start(t, controllers(bootstrapSigner, rootCAPublisher), flag, "--root-ca-cluster-info")
	s.WaitForConfigMap(t, metav1.NamespacePublic, "cluster-info", "kubeconfig", clusterInfoKubeconfig(bundle))
	s.waitForSignature(t, first)
	ours := s.waitForSignature(t, s.createSigningToken(t))
	assert.Contains(t, s.output(t, 0, s.Admin(t), "status", "-o", "json"), `"unsigned": 0`)

	kcm := s.StartKCM(t, "--controllers=bootstrapsigner", "--v=1")
	kcm.WaitForLog(t, "Caches are synced")
	var last string
	for range 5 {
		last = s.createSigningToken(t)
	}
	settled := s.waitForSignature(t, last)
	maps.DeleteFunc(settled.Data, func(key, _ string) bool { return ours.Data[key] == "" })
	require.Equal(t, ours.Data, settled.Data, "KCM computes the same signatures")
	harness.Consistently(t, 3*time.Second, "no fight", func() error {
		return harness.AtMost(len(s.Requests(t, harness.Query{Name: "cluster-info", Verb: "update"})), 25)
	})
	assert.Empty(t, s.events(t, metav1.NamespacePublic, "SigningContested"))
}
