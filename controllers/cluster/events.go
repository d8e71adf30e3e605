package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/internal/events"
)

// Warn logs a problem that a person must fix, and records it as a Warning
// Event about a namespaced object. Call it when the problem appears, not on
// every sync.
//
// The Event is written before Warn returns, and is neither retried nor renewed.
// done is false if another try might yet record it.
func (c *Cluster) Warn(ctx context.Context, about corev1.ObjectReference, reason, message string) (done bool) {
	err := c.events.Warn(ctx, events.Problem{About: about, Reason: reason, Message: message})
	return err == nil || apierrors.IsForbidden(err)
}

// WarnConfig is Warn for a problem with the program's own configuration. Its
// Event is about kube-system, or the one namespace in which controllers act.
func (c *Cluster) WarnConfig(ctx context.Context, reason, message string) {
	c.Warn(ctx, corev1.ObjectReference{}, reason, message)
}

// WarnOfProcess is WarnConfig.
//
// Deprecated: Use WarnConfig.
func (c *Cluster) WarnOfProcess(ctx context.Context, reason, message string) {
	c.WarnConfig(ctx, reason, message)
}
