package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// workload is what one command restarts.
type workload struct {
	namespace, kind, name string
	// rollsOut is set for a kind that kubectl can restart.
	rollsOut bool
}

// plainName matches a name that is safe in a shell command. Kubernetes does not validate an owner's name,
// so that may be any text.
var plainName = regexp.MustCompile(`^[a-z0-9][-.a-z0-9]*$`)

// workloadOf returns what controls a pod, or else the pod itself.
// It derives a Deployment from the name of the ReplicaSet, so it needs no permission to read ReplicaSets.
func workloadOf(pod *corev1.Pod) workload {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || !plainName.MatchString(owner.Name) {
		return workload{namespace: pod.Namespace, kind: "pod", name: pod.Name}
	}
	isApps := owner.APIVersion == appsv1.SchemeGroupVersion.String()
	deployment, hasHash := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if isApps && owner.Kind == "ReplicaSet" && hasHash {
		return workload{namespace: pod.Namespace, kind: "deployment", name: deployment, rollsOut: true}
	}
	return workload{
		namespace: pod.Namespace,
		kind:      strings.ToLower(owner.Kind),
		name:      owner.Name,
		rollsOut:  isApps && (owner.Kind == "StatefulSet" || owner.Kind == "DaemonSet"),
	}
}

func (w workload) restartCommand(pods []string) string {
	if w.rollsOut {
		return fmt.Sprintf("kubectl --namespace %s rollout restart %s/%s", w.namespace, w.kind, w.name)
	}
	names := strings.Join(slices.Sorted(slices.Values(pods)), " ")
	return fmt.Sprintf("kubectl --namespace %s delete pod %s", w.namespace, names)
}
