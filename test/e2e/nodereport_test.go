package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

const reportAnnotation = "credkeeper.dev/report"

// nodeRoot returns a directory with the files of a kubeadm worker whose kubelet has these credentials.
func nodeRoot(t *testing.T, kubelet *rest.Config) string {
	t.Helper()
	root := t.TempDir()
	serving, _ := harness.NewCA(t, "kubelet").Issue(t)
	for name, content := range map[string][]byte{
		"etc/kubernetes/kubelet.conf":     harness.KubeconfigData(t, kubelet),
		"etc/kubernetes/pki/ca.crt":       kubelet.CAData,
		"var/lib/kubelet/config.yaml":     []byte("kind: KubeletConfiguration\n"),
		"var/lib/kubelet/pki/kubelet.crt": serving,
		"proc/uptime":                     []byte("100.00 1.00\n"),
	} {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, content, 0o600))
	}
	return root
}

// Depends on the version: the Node authorizer and NodeRestriction must let a kubelet annotate its Node.
func TestNodeReportIsPublishedWithTheKubeletsCredential(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.ClusterOptions{
		APIServerFlags: []string{"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"},
	})
	nodes := c.Client.CoreV1().Nodes()
	for _, name := range []string{"w1", "w2"} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"other": "kept"}}}
		_, err := nodes.Create(t.Context(), node, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	annotationsOf := func(name string) map[string]string {
		node, err := nodes.Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		return node.Annotations
	}
	kubelet := c.User(t, "system:node:w1", "system:nodes")
	report := func(code int, config *rest.Config, args ...string) string {
		t.Helper()
		args = append([]string{"node", "report", "--root=" + nodeRoot(t, config)}, args...)
		p := harness.StartProcess(t, harness.Binary(t), args, nil)
		require.Equal(t, code, p.Wait(t), p.Log(t))
		assert.False(t, harness.Leaks(p.Log(t), string(config.KeyData)))
		return p.Log(t)
	}

	printed := report(0, kubelet)
	assert.Regexp(t, `/etc/kubernetes/kubelet.conf +client +CN=system:node:w1`, printed)
	assert.Regexp(t, `kubelet +not seen running`, printed)
	assert.NotContains(t, annotationsOf("w1"), reportAnnotation, "without --publish")

	printed = report(0, kubelet, "--publish", "-o=json")
	annotations := annotationsOf("w1")
	assert.JSONEq(t, printed, annotations[reportAnnotation])
	assert.Equal(t, "kept", annotations["other"])
	var stored struct{ Published time.Time }
	require.NoError(t, json.Unmarshal([]byte(printed), &stored))
	assert.WithinDuration(t, time.Now(), stored.Published, time.Minute)

	t.Log("A kubelet may not report for another node, but an administrator may.")
	assert.Contains(t, report(1, kubelet, "--publish", "--node-name=w2"), "pass a --kubeconfig that may patch this Node")
	assert.NotContains(t, annotationsOf("w2"), reportAnnotation)
	admin := "--kubeconfig=" + harness.Kubeconfig(t, c.Admin(t))
	assert.Contains(t, report(0, kubelet, "--publish", "--node-name=w2", admin), "Published in")
	assert.Contains(t, annotationsOf("w2")[reportAnnotation], `"node":"w2"`)
	assert.Contains(t, report(1, kubelet, "--publish", "--node-name=w3", admin), "that the node has joined")

	t.Log("A node that is locked out still prints its report, and says why it is not published.")
	lockedOut := rest.CopyConfig(kubelet)
	lockedOut.CAData = harness.NewCA(t, "former").PEM
	printed = report(1, lockedOut, "--publish")
	assert.Contains(t, printed, "CN=former")
	assert.Contains(t, printed, "does not trust the API server")
	assert.NotContains(t, printed, "Published in")
	assert.Equal(t, annotations, annotationsOf("w1"))
}
