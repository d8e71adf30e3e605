package rootca

import (
	"context"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// clients share one rate limit, in which highPriority goes first.
type clients struct {
	highPriority, lowPriority corev1client.ConfigMapsGetter
}

func newClients(config *rest.Config) (c clients, err error) {
	if c.highPriority, err = corev1client.NewForConfig(config); err != nil {
		return c, err
	}
	if config.RateLimiter != nil {
		config.RateLimiter = serialLimiter{RateLimiter: config.RateLimiter, turn: make(chan struct{}, 1)}
	}
	c.lowPriority, err = corev1client.NewForConfig(config)
	return c, err
}

// serialLimiter lets its callers into a rate limiter one at a time. Whoever goes
// to that limiter directly then waits behind one of them, not behind every worker.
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
