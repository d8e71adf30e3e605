package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// reloadsCA is the annotation by which a pod says that it reads its CA again when that changes.
const reloadsCA = "credkeeper.dev/reloads-ca"

// workload is what one command restarts.
type workload struct {
	namespace, kind, name string
	// rollsOut is set for a kind that kubectl can restart.
	rollsOut bool
}

// checkPods names each workload with a running container that may have read the CA before the change.
func (i *inspection) checkPods(ctx context.Context) (items []Item, err error) {
	namespaces, err := i.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	stalePods := map[workload][]string{}
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	_, err = paging.Each(ctx, i.clients.Core.Pods("").List, unfinished, func(pod *corev1.Pod) {
		namespace, active := namespaces.byName[pod.Namespace]
		// A namespace that is not active is terminating, or newer than the list. Its pods need no restart.
		if !active || (namespace.problem == "" && namespaces.createdAfterChange(namespace)) {
			return
		}
		if i.hasStaleContainer(pod, namespace) {
			owner := workloadOf(pod)
			stalePods[owner] = append(stalePods[owner], pod.Name)
		}
	})
	for owner, pods := range stalePods {
		item := Item{
			Name:    owner.namespace + "/" + owner.kind + "/" + owner.name,
			Problem: fmt.Sprintf("%d of its pods started before %s could reach them", len(pods), i.wantedCAs()),
			Fix:     owner.restartCommand(pods),
		}
		if namespace := namespaces.byName[owner.namespace]; namespace.problem == "" && namespace.changed.IsZero() {
			item.Problem = "its namespace's ConfigMap has no managedFields to tell when it changed"
			item.unknown = true
		}
		items = append(items, item)
	}
	return items, err
}

// hasStaleContainer reports whether a running container reads the CA only at its start, and may have started
// before the right bundle reached the pod.
func (i *inspection) hasStaleContainer(pod *corev1.Pod, namespace namespaceState) bool {
	// A new pod gets the current ConfigMap. An older pod's volume may lag, even for a container that restarts.
	delivered := namespace.changed
	if pod.CreationTimestamp.Time.Before(namespace.changed) {
		delivered = delivered.Add(i.Settle)
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, ephemeral := range pod.Spec.EphemeralContainers {
		containers = append(containers, corev1.Container(ephemeral.EphemeralContainerCommon))
	}
	return slices.ContainsFunc(containers, func(container corev1.Container) bool {
		started, running := startTime(pod, container.Name)
		if !running || !readsCAOnce(pod, container) {
			return false
		}
		return namespace.problem != "" || namespace.changed.IsZero() || started.Before(delivered)
	})
}

func startTime(pod *corev1.Pod, container string) (started time.Time, running bool) {
	statuses := slices.Concat(
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
	for _, status := range statuses {
		if status.Name == container && status.State.Running != nil {
			return status.State.Running.StartedAt.Time, true
		}
	}
	return time.Time{}, false
}

// readsCAOnce reports whether a container uses the CA, and needs a restart to see a change.
// The kubelet never updates a subPath or a variable, so for those the annotation reloadsCA does not count.
func readsCAOnce(pod *corev1.Pod, container corev1.Container) bool {
	for _, mount := range container.VolumeMounts {
		mountsCA := slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
			return volume.Name == mount.Name && holdsCA(volume)
		})
		isSubPath := mount.SubPath != "" || mount.SubPathExpr != ""
		if mountsCA && (isSubPath || !strings.EqualFold(pod.Annotations[reloadsCA], "true")) {
			return true
		}
	}
	return hasCAInEnvironment(container)
}

func hasCAInEnvironment(container corev1.Container) bool {
	for _, source := range container.EnvFrom {
		if source.ConfigMapRef != nil && source.ConfigMapRef.Name == bundle.ConfigMapName {
			return true
		}
	}
	for _, variable := range container.Env {
		from := variable.ValueFrom
		if from != nil && from.ConfigMapKeyRef != nil && from.ConfigMapKeyRef.Name == bundle.ConfigMapName {
			return true
		}
	}
	return false
}

func holdsCA(volume corev1.Volume) bool {
	if volume.ConfigMap != nil {
		return volume.ConfigMap.Name == bundle.ConfigMapName
	}
	if volume.Projected == nil {
		return false
	}
	return slices.ContainsFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool {
		return source.ConfigMap != nil && source.ConfigMap.Name == bundle.ConfigMapName
	})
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
