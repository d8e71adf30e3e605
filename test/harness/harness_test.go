package harness_test

import (
	"encoding/base64"
	"encoding/hex"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestLeaksSeesEveryEncoding(t *testing.T) {
	const secret = "0123456789abcdefghij"
	for name, encode := range map[string]func([]byte) string{
		"plain":           func(b []byte) string { return string(b) },
		"base64":          base64.StdEncoding.EncodeToString,
		"hex":             hex.EncodeToString,
		"hex dump":        hex.Dump,
		"quoted hex dump": func(b []byte) string { return strconv.Quote(hex.Dump(b)) },
	} {
		for _, prefix := range []string{"", "a", "ab", "a long prefix"} {
			assert.True(t, harness.Leaks(encode([]byte(prefix+secret+"!")), secret), "%s after %q", name, prefix)
			assert.False(t, harness.Leaks(encode([]byte(prefix+"something else")), secret), "%s after %q", name, prefix)
		}
	}
}

func TestRunCleansUpAfterAFailure(t *testing.T) {
	var dir string
	err := harness.Run(t.Context(), func(s harness.T) {
		dir = s.TempDir()
		s.Fatalf("no luck")
	})
	require.EqualError(t, err, "no luck")
	assert.NoDirExists(t, dir)
}

func TestClusterSurvivesARestartAndANewCA(t *testing.T) {
	t.Setenv("USE_EXISTING_CLUSTER", "true")
	t.Setenv("KUBECONFIG", harness.WriteFile(t, "kubeconfig", []byte("not a kubeconfig")))
	c := harness.StartCluster(t, harness.ClusterOptions{DisableAudit: true})
	token := c.PutSecret(t, harness.BootstrapToken("kube-system", ""))

	c.SwapCA(t, harness.NewCA(t, "next"))
	c.APIServer.Kill(t)
	c.Etcd.Kill(t)
	_, err := c.Client.Discovery().ServerVersion()
	require.Error(t, err)
	c.Etcd.Start(t)
	c.APIServer.Start(t)

	node, err := kubernetes.NewForConfig(c.WithToken(string(token.Data["token-id"]) + "." + string(token.Data["token-secret"])))
	require.NoError(t, err)
	harness.Eventually(t, "the stored token to authenticate", func() error {
		return node.RESTClient().Get().AbsPath("/api").Do(t.Context()).Error()
	})

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "orphan"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	_, err = c.Client.CoreV1().Pods("default").Create(t.Context(), pod, metav1.CreateOptions{})
	assert.ErrorContains(t, err, `serviceaccount "default" not found`)
}
