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

func (i *inspection) checkPods(ctx context.Context) (items []Item, err error) {
	n, err := i.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	stale := map[workload][]string{}
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	_, err = paging.Each(ctx, i.clients.Core.Pods("").List, unfinished, func(pod *corev1.Pod) {
		// A namespace that is newer than the list of namespaces, or terminating, needs no restart.
		if ns, active := n.byName[pod.Namespace]; active && (ns.problem != "" || !n.bornWithIt(ns)) && i.hasStaleContainer(pod, ns) {
			w := workloadOf(pod)
			stale[w] = append(stale[w], pod.Name)
		}
	})
	for w, pods := range stale {
		item := Item{Name: w.namespace + "/" + w.kind + "/" + w.name, Fix: w.restartCommand(pods)}
		item.Problem = fmt.Sprintf("%d of its pods started before %s could reach them", len(pods), i.wanted())
		if ns := n.byName[w.namespace]; ns.problem == "" && ns.changed.IsZero() {
			item.Problem, item.unknown = "its namespace's ConfigMap has no managedFields to tell when it changed", true
		}
		items = append(items, item)
	}
	return items, err
}

func (i *inspection) hasStaleContainer(pod *corev1.Pod, ns namespace) bool {
	// A new pod gets the current ConfigMap. An older one's volume may lag, even for a container that restarts.
	reached := ns.changed
	if pod.CreationTimestamp.Time.Before(ns.changed) {
		reached = reached.Add(i.Settle)
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, ephemeral := range pod.Spec.EphemeralContainers {
		containers = append(containers, corev1.Container(ephemeral.EphemeralContainerCommon))
	}
	return slices.ContainsFunc(containers, func(container corev1.Container) bool {
		started, running := startTime(pod, container.Name)
		updated, fixed := usesOfCA(pod, container)
		readsOnce := fixed || (updated && pod.Annotations[reloadsCA] != "true")
		return running && readsOnce && (ns.problem != "" || ns.changed.IsZero() || started.Before(reached))
	})
}

func startTime(pod *corev1.Pod, container string) (started time.Time, running bool) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.Name == container && status.State.Running != nil {
			return status.State.Running.StartedAt.Time, true
		}
	}
	return time.Time{}, false
}

// usesOfCA reports whether a container has the CA in a file that the kubelet
// updates, and whether in a subPath or a variable, which it never does.
func usesOfCA(pod *corev1.Pod, container corev1.Container) (updated, fixed bool) {
	for _, mount := range container.VolumeMounts {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && holdsCA(v) }) {
			subPath := mount.SubPath != "" || mount.SubPathExpr != ""
			updated, fixed = updated || !subPath, fixed || subPath
		}
	}
	return updated, fixed ||
		slices.ContainsFunc(container.EnvFrom, func(e corev1.EnvFromSource) bool {
			return e.ConfigMapRef != nil && e.ConfigMapRef.Name == bundle.ConfigMapName
		}) ||
		slices.ContainsFunc(container.Env, func(e corev1.EnvVar) bool {
			return e.ValueFrom != nil && e.ValueFrom.ConfigMapKeyRef != nil && e.ValueFrom.ConfigMapKeyRef.Name == bundle.ConfigMapName
		})
}

func holdsCA(volume corev1.Volume) bool {
	if volume.ConfigMap != nil {
		return volume.ConfigMap.Name == bundle.ConfigMapName
	}
	return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool {
		return source.ConfigMap != nil && source.ConfigMap.Name == bundle.ConfigMapName
	})
}

// plainName is one that a shell takes as one word. An owner's name is not validated, so it may be any text.
var plainName = regexp.MustCompile(`^[a-z0-9][-.a-z0-9]*$`)

// workloadOf finds a Deployment by its ReplicaSet's name, which spares a permission.
func workloadOf(pod *corev1.Pod) workload {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || !plainName.MatchString(owner.Name) {
		return workload{namespace: pod.Namespace, kind: "pod", name: pod.Name}
	}
	w := workload{namespace: pod.Namespace, kind: strings.ToLower(owner.Kind), name: owner.Name}
	if owner.APIVersion == appsv1.SchemeGroupVersion.String() {
		if deployment, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed && owner.Kind == "ReplicaSet" {
			w.kind, w.name, w.rollsOut = "deployment", deployment, true
		}
		w.rollsOut = w.rollsOut || owner.Kind == "StatefulSet" || owner.Kind == "DaemonSet"
	}
	return w
}

func (w workload) restartCommand(pods []string) string {
	if w.rollsOut {
		return fmt.Sprintf("kubectl --namespace %s rollout restart %s/%s", w.namespace, w.kind, w.name)
	}
	return fmt.Sprintf("kubectl --namespace %s delete pod %s", w.namespace, strings.Join(slices.Sorted(slices.Values(pods)), " "))
}
