// Package tracking knows the ConfigMap that says since when the API server has
// recorded the use of legacy service-account tokens.
package tracking

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The ConfigMap, in kube-system, and its one key.
const (
	ConfigMapName = "kube-apiserver-legacy-service-account-token-tracking"
	SinceKey      = "since"
)

// Since returns the day on which tracking began, and whether it is readable.
func Since(configMap *corev1.ConfigMap) (time.Time, bool) {
	since, err := time.Parse(time.DateOnly, configMap.Data[SinceKey])
	return since, err == nil
}
