package rotation

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func TestAPodOfADaemonSetIsDeletedOnlyWhileDownNodesStallItsRollout(t *testing.T) {
	item := check.Item{NextPod: "agent-1", Restart: &check.Restart{Namespace: "a", Kind: "daemonset", Name: "agent"}}
	for _, test := range []struct {
		name                          string
		downNodes, unavailable, wants int
	}{
		{"no node is down", 0, 1, 0},
		{"it has no pod on the node that is down", 1, 0, 0},
		{"a new pod is not ready yet", 1, 2, 0},
		{"it is stalled", 1, 1, 1},
	} {
		api := fakeapi.New()
		api.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "agent-1"}}, &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "agent"},
			Status:     appsv1.DaemonSetStatus{NumberUnavailable: int32(test.unavailable)},
		})
		expect.NoError(t, ClusterOn(api).unstickDaemonSet(t.Context(), item, test.downNodes))
		expect.Equal(t, "deletions if "+test.name, len(api.Requests("pods", "delete")), test.wants)
	}
}

func TestAMirrorPodMustSpeakOfTheProcessThatRunsNow(t *testing.T) {
	restarted := time.Now()
	for name, test := range map[string]struct {
		started      time.Time
		ready, works bool
	}{
		"ready":                     {restarted, true, true},
		"not ready":                 {restarted, false, false},
		"ready before the restart ": {restarted.Add(-time.Minute), true, false},
	} {
		mirror := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "etcd-cp1"}}
		running := &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(test.started)}
		mirror.Status.ContainerStatuses = []corev1.ContainerStatus{
			{Ready: test.ready, State: corev1.ContainerState{Running: running}},
		}
		api := fakeapi.New()
		api.Put(mirror)
		process := nodereport.Process{Name: "kube-system/etcd", Started: restarted}
		expect.Equal(t, name, ClusterOn(api).checkMirror(t.Context(), "cp1", process) == nil, test.works)
	}
}
