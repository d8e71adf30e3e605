package legacytokens

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// secretsOf returns every Secret that a pod names. The cleaner spares a token that a pod names in any way.
func secretsOf(pod *corev1.Pod) sets.Set[string] {
	names := sets.New[string]()
	for _, pull := range pod.Spec.ImagePullSecrets {
		names.Insert(pull.Name)
	}
	for _, volume := range pod.Spec.Volumes {
		names.Insert(secretsOfVolume(volume.VolumeSource)...)
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, ephemeral := range pod.Spec.EphemeralContainers {
		containers = append(containers, corev1.Container(ephemeral.EphemeralContainerCommon))
	}
	for _, container := range containers {
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				names.Insert(source.SecretRef.Name)
			}
		}
		for _, variable := range container.Env {
			if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
				names.Insert(variable.ValueFrom.SecretKeyRef.Name)
			}
		}
	}
	return names
}

func secretsOfVolume(v corev1.VolumeSource) []string {
	names := []string{orZero(v.Secret).SecretName, orZero(v.AzureFile).SecretName}
	for _, source := range orZero(v.Projected).Sources {
		names = append(names, orZero(source.Secret).Name)
	}
	for _, credentials := range []*corev1.LocalObjectReference{
		orZero(v.CSI).NodePublishSecretRef, orZero(v.CephFS).SecretRef, orZero(v.Cinder).SecretRef,
		orZero(v.FlexVolume).SecretRef, orZero(v.ISCSI).SecretRef, orZero(v.RBD).SecretRef,
		orZero(v.ScaleIO).SecretRef, orZero(v.StorageOS).SecretRef,
	} {
		names = append(names, orZero(credentials).Name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func orZero[T any](pointer *T) (value T) { return ptr.Deref(pointer, value) }
