package cluster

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

// Resource returns a dynamic client for any kind that the server serves, in
// the first of versions that it has, or else in its preferred version.
//
// Discovery runs at first use, and again for an unknown kind, but at most once
// a minute for all callers together. Until then the error satisfies
// meta.IsNoMatchError.
func (c *Cluster) Resource(ctx context.Context, kind schema.GroupKind, versions ...string) (dynamic.NamespaceableResourceInterface, *meta.RESTMapping, error) {
	mapping, err := c.mapper.mapping(ctx, kind, versions)
	if err != nil {
		return nil, nil, err
	}
	return c.mapper.dynamic.Resource(mapping.Resource), mapping, nil
}

type mapper struct {
	discovery *discovery.DiscoveryClient
	dynamic   dynamic.Interface
	clock     clock.PassiveClock

	mu        sync.Mutex
	known     meta.RESTMapper
	allowance *rate.Limiter
}

func newMapper(config *rest.Config, clock clock.PassiveClock) (*mapper, error) {
	m := &mapper{clock: clock, allowance: rate.NewLimiter(rate.Every(rediscoveryPeriod), 1)}
	var err error
	if m.discovery, err = discovery.NewDiscoveryClientForConfig(config); err != nil {
		return nil, err
	}
	m.dynamic, err = dynamic.NewForConfig(config)
	return m, err
}

func (m *mapper) mapping(ctx context.Context, kind schema.GroupKind, versions []string) (*meta.RESTMapping, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil {
		// With no older answer to give, even a spent allowance stops no one.
		m.allowance.AllowN(m.clock.Now(), 1)
	} else if mapping, err := m.known.RESTMapping(kind, versions...); !meta.IsNoMatchError(err) || !m.allowance.AllowN(m.clock.Now(), 1) {
		return mapping, err
	}
	groups, err := restmapper.GetAPIGroupResourcesWithContext(ctx, m.discovery)
	if err != nil {
		return nil, fmt.Errorf("discovering the server's APIs: %w", err)
	}
	m.known = restmapper.NewDiscoveryRESTMapper(groups)
	return m.known.RESTMapping(kind, versions...)
}
