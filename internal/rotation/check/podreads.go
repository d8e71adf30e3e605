package check

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// This file works out, from a pod alone, which values its containers have read and when.

// The annotations by which a pod says that it reads its CA, or its token, again when that changes.
const (
	reloadsCA    = "credkeeper.dev/reloads-ca"
	reloadsToken = "credkeeper.dev/reloads-token"
)

// reference names a ConfigMap or a Secret in a pod's namespace, and what the pod takes from it.
type reference struct {
	isSecret bool
	name     string
	// keys is empty if the pod takes all keys.
	keys []string
	// tokenLifetime is set instead of the other fields for a token that the kubelet requests for the pod.
	tokenLifetime time.Duration
}

// reading is one container's use of a ConfigMap or a Secret.
type reading struct {
	reference
	// at is when the container started, by the API server's clock.
	at time.Time
	// repeats is set if the container sees later changes.
	repeats bool
}

// readingsOf returns the readings that a pod's running containers depend on.
// annotation is reloadsCA or reloadsToken.
func readingsOf(pod *corev1.Pod, annotation string) (readings []reading) {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, ephemeral := range pod.Spec.EphemeralContainers {
		containers = append(containers, corev1.Container(ephemeral.EphemeralContainerCommon))
	}
	reloads := strings.EqualFold(pod.Annotations[annotation], "true")
	for at, container := range containers {
		state := stateOf(pod, container.Name)
		isInit := at < len(pod.Spec.InitContainers)
		switch {
		case state.Running != nil:
			started := serverTime(pod, state.Running.StartedAt.Time)
			readings = append(readings, readingsBy(pod, container, started, reloads)...)
		// An init container runs once, so a copy that it has made outlives every restart of the other containers.
		case state.Terminated != nil && isInit && mayLeaveCopy(pod, container):
			started := serverTime(pod, state.Terminated.StartedAt.Time)
			readings = append(readings, readingsBy(pod, container, started, false)...)
		}
	}
	return readings
}

func stateOf(pod *corev1.Pod, container string) corev1.ContainerState {
	statuses := slices.Concat(
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
	for _, status := range statuses {
		if status.Name == container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

// serverTime converts a container's start from the node's clock, which may be ahead, to the API server's clock.
// Where it must guess, it returns a time that is too early.
func serverTime(pod *corev1.Pod, onNode time.Time) time.Time {
	candidates := []time.Time{onNode}
	// The node took the pod no earlier than the pod was created.
	if taken := pod.Status.StartTime; taken != nil {
		candidates = append(candidates, pod.CreationTimestamp.Add(max(onNode.Sub(taken.Time), 0)))
	}
	// The container started no later than the status that says so was written.
	var written time.Time
	for _, entry := range pod.ManagedFields {
		if entry.Subresource == "status" && entry.Time != nil && entry.Time.After(written) {
			written = entry.Time.Time
		}
	}
	if !written.IsZero() {
		candidates = append(candidates, written)
	}
	return slices.MinFunc(candidates, time.Time.Compare)
}

// mayLeaveCopy reports whether an init container can write to a volume that another container mounts.
func mayLeaveCopy(pod *corev1.Pod, init corev1.Container) bool {
	return slices.ContainsFunc(init.VolumeMounts, func(mount corev1.VolumeMount) bool {
		volume := volumeNamed(pod, mount.Name)
		isProjection := len(referencesIn(volume)) > 0 || volume.Projected != nil || volume.DownwardAPI != nil
		if mount.ReadOnly || isProjection {
			return false
		}
		isSame := func(other corev1.VolumeMount) bool { return other.Name == mount.Name }
		return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers),
			func(other corev1.Container) bool {
				return other.Name != init.Name && slices.ContainsFunc(other.VolumeMounts, isSame)
			})
	})
}

// readingsBy returns what one container reads. The kubelet never updates a subPath or a variable, so for those
// it makes no difference that the container reloads.
func readingsBy(pod *corev1.Pod, container corev1.Container, started time.Time, reloads bool) (readings []reading) {
	for _, mount := range container.VolumeMounts {
		isSubPath := mount.SubPath != "" || mount.SubPathExpr != ""
		for _, mounted := range referencesIn(volumeNamed(pod, mount.Name)) {
			readings = append(readings, reading{reference: mounted, at: started, repeats: reloads && !isSubPath})
		}
	}
	for _, variable := range referencesInEnvironment(container) {
		readings = append(readings, reading{reference: variable, at: started})
	}
	return readings
}

func volumeNamed(pod *corev1.Pod, name string) corev1.Volume {
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == name {
			return volume
		}
	}
	return corev1.Volume{}
}

func referencesIn(volume corev1.Volume) (references []reference) {
	add := func(isSecret bool, name string, items []corev1.KeyToPath) {
		added := reference{isSecret: isSecret, name: name}
		for _, item := range items {
			added.keys = append(added.keys, item.Key)
		}
		references = append(references, added)
	}
	if volume.ConfigMap != nil {
		add(false, volume.ConfigMap.Name, volume.ConfigMap.Items)
	}
	if volume.Secret != nil {
		add(true, volume.Secret.SecretName, volume.Secret.Items)
	}
	for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if source.ConfigMap != nil {
			add(false, source.ConfigMap.Name, source.ConfigMap.Items)
		}
		if source.Secret != nil {
			add(true, source.Secret.Name, source.Secret.Items)
		}
		if token := source.ServiceAccountToken; token != nil {
			const defaultSeconds = 3600
			lifetime := time.Duration(ptr.Deref(token.ExpirationSeconds, defaultSeconds)) * time.Second
			references = append(references, reference{tokenLifetime: lifetime})
		}
	}
	return references
}

func referencesInEnvironment(container corev1.Container) (references []reference) {
	for _, source := range container.EnvFrom {
		if source.ConfigMapRef != nil {
			references = append(references, reference{name: source.ConfigMapRef.Name})
		}
		if source.SecretRef != nil {
			references = append(references, reference{isSecret: true, name: source.SecretRef.Name})
		}
	}
	for _, variable := range container.Env {
		from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
		if key := from.ConfigMapKeyRef; key != nil {
			references = append(references, reference{name: key.Name, keys: []string{key.Key}})
		}
		if key := from.SecretKeyRef; key != nil {
			references = append(references, reference{isSecret: true, name: key.Name, keys: []string{key.Key}})
		}
	}
	return references
}
