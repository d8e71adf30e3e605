package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

const (
	eventTimeout    = 5 * time.Second
	maxEventMessage = 1024
	maxEventPrefix  = 200
)

// Warn logs a problem that a person must mend, and records it as a Warning
// Event about a namespaced object. Call it when the problem appears, not on
// every sync.
//
// The Event is written before Warn returns, so that none can follow the end of
// a term. It is named for its content, so that restarts and other replicas do
// not repeat it. done is false if another try might yet record it.
func (c *Cluster) Warn(ctx context.Context, about corev1.ObjectReference, reason, message string) (done bool) {
	logger := klog.FromContext(ctx).WithCallDepth(1).WithValues(
		"kind", about.Kind, "object", klog.KRef(about.Namespace, about.Name), "reason", reason)
	logger.Error(nil, message)

	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	identity := sha256.Sum256([]byte(about.Kind + string(about.UID) + reason + message))
	now := metav1.Now()
	_, err := c.events.Events(about.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%s.%x", strings.TrimRight(truncate(about.Name, maxEventPrefix), ".-"), identity[:8]),
		},
		InvolvedObject: about,
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        truncate(message, maxEventMessage),
		Source:         corev1.EventSource{Component: FieldManager},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}, metav1.CreateOptions{FieldManager: FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		logger.Info("Cannot record the Event", "err", err)
		return apierrors.IsForbidden(err)
	}
	return true
}

// WarnOfProcess is Warn for a problem with credkeeper's own configuration. Its
// Event is about kube-system, or the one namespace in which controllers act.
func (c *Cluster) WarnOfProcess(ctx context.Context, reason, message string) {
	namespace := cmp.Or(c.Namespace(), metav1.NamespaceSystem)
	c.Warn(ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Namespace: namespace, Name: namespace}, reason, message)
}

func truncate(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
