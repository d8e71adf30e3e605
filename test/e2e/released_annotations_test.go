package e2e

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

// Users have written these annotations by hand, so their names and forms are spelled out here.
func TestCheckRotationHonoursTheReleasedAnnotations(t *testing.T) {
	t.Parallel()
	s, next := inOwnCluster(t), harness.NewCA(t, "next")
	s.ServiceAccount(t, s.namespace, "default")
	question := []string{"--new-ca=" + harness.WriteFile(t, "new.crt", next.PEM), "--before=switch"}
	nodesAndPods := func() []string {
		statuses := s.statuses(t, 1, question...)
		return []string{statuses["nodes"], statuses["pods"]}
	}

	certificate, _ := pem.Decode(next.PEM)
	digest := sha256.Sum256(certificate.Bytes)
	for name, value := range map[string]string{
		"as-openssl-prints": strings.ReplaceAll(fmt.Sprintf("% X", digest), " ", ":"),
		"in-a-list":         fmt.Sprintf("%x,%x", sha256.Sum256([]byte("another CA")), digest),
		"of-the-file":       fmt.Sprintf("sha256:%x", sha256.Sum256(next.PEM)),
	} {
		s.createNode(t, name, map[string]string{"credkeeper.dev/trusts-ca": value})
	}
	s.createRunningPod(t, "reloads", map[string]string{"credkeeper.dev/reloads-ca": "true"})
	assert.Equal(t, []string{"ok", "ok"}, nodesAndPods())

	s.createNode(t, "plain", nil)
	s.createRunningPod(t, "plain", nil)
	assert.Equal(t, []string{"blocked", "blocked"}, nodesAndPods())
}

func (s *site) createNode(t *testing.T, name string, annotations map[string]string) {
	t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}}
	_, err := s.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
}

// createRunningPod reports the pod as running, as a kubelet would. Admission mounts the root CA in it.
func (s *site) createRunningPod(t *testing.T, name string, annotations map[string]string) {
	t.Helper()
	pods := s.Client.CoreV1().Pods(s.namespace)
	pod, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: running}}
	_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)
}
