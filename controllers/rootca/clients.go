package rootca

import (
	"context"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// clients are the publisher's two API clients. They share one rate limit, in which highPriority goes first.
type clients struct {
	highPriority, lowPriority corev1client.ConfigMapsGetter
}

func newClients(config *rest.Config) (clients, error) {
	highPriority, err := corev1client.NewForConfig(config)
	if err != nil {
		return clients{}, err
	}
	if config.RateLimiter != nil {
		config.RateLimiter = serialLimiter{RateLimiter: config.RateLimiter, turn: make(chan struct{}, 1)}
	}
	lowPriority, err := corev1client.NewForConfig(config)
	return clients{highPriority: highPriority, lowPriority: lowPriority}, err
}

// serialLimiter lets low-priority requests into the shared rate limiter one at a time. A high-priority request goes to
// the shared limiter directly, so it waits behind at most one low-priority request and not behind every worker.
type serialLimiter struct {
	flowcontrol.RateLimiter
	turn chan struct{}
}

func (s serialLimiter) Wait(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return s.RateLimiter.Wait(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}
