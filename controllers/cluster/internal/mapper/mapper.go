// Package mapper finds the resource for a kind, with a bound on how often it runs discovery.
package mapper

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/utils/clock"
)

const rediscoveryPeriod = time.Minute

// Mapper hands out dynamic clients by kind.
type Mapper struct {
	discovery *discovery.DiscoveryClient
	dynamic   dynamic.Interface
	clock     clock.PassiveClock

	mu      sync.Mutex
	known   meta.RESTMapper
	stale   bool
	limiter *rate.Limiter
}

// New returns a Mapper. It sends no request.
func New(config *rest.Config, clock clock.PassiveClock) (*Mapper, error) {
	m := &Mapper{clock: clock, limiter: rate.NewLimiter(rate.Every(rediscoveryPeriod), 1)}
	var err error
	if m.discovery, err = discovery.NewDiscoveryClientForConfig(config); err != nil {
		return nil, err
	}
	m.dynamic, err = dynamic.NewForConfig(config)
	return m, err
}

// Resource returns a client for a kind, in the first of versions that the server has.
func (m *Mapper) Resource(
	ctx context.Context, kind schema.GroupKind, versions []string,
) (dynamic.NamespaceableResourceInterface, *meta.RESTMapping, error) {
	mapping, err := m.mapping(ctx, kind, versions)
	if err != nil {
		return nil, nil, err
	}
	return m.dynamic.Resource(mapping.Resource), mapping, nil
}

// Invalidate has discovery run again, as soon as the limit allows.
func (m *Mapper) Invalidate() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stale = true
}

func (m *Mapper) mapping(ctx context.Context, kind schema.GroupKind, versions []string) (*meta.RESTMapping, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil {
		// The first discovery counts against the limit, but is retried regardless of it.
		m.limiter.AllowN(m.clock.Now(), 1)
	} else {
		mapping, err := m.known.RESTMapping(kind, versions...)
		if outdated := m.stale || meta.IsNoMatchError(err); !outdated || !m.limiter.AllowN(m.clock.Now(), 1) {
			return mapping, err
		}
	}
	groups, err := restmapper.GetAPIGroupResourcesWithContext(ctx, m.discovery)
	if err != nil {
		return nil, fmt.Errorf("discovering the server's APIs: %w", err)
	}
	m.known, m.stale = restmapper.NewDiscoveryRESTMapper(groups), false
	return m.known.RESTMapping(kind, versions...)
}
