// Package target is one cluster with the controllers that act on it. A Target is
// built without I/O, run once, and leaves nothing behind when it has stopped.
package target

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
)

// Config describes a Target.
type Config struct {
	// Connection holds its credentials as data, with no path of a file.
	Connection *rest.Config
	// Origin says where Connection came from, for errors.
	Origin string
	// Cluster tunes the connection. Its Metrics are replaced by the Target's own registry.
	Cluster      cluster.Options
	ResyncPeriod time.Duration
	Controllers  []Spec
	// Histograms, when set, receives the controllers' histograms in place of the Target's own registry.
	Histograms prometheus.Registerer
}

// Target is a cluster, its controllers and their metrics.
type Target struct {
	*Group
	env      controllers.Env
	registry *prometheus.Registry
}

// New builds a Target. Its error names every controller that cannot be built.
func New(config Config) (*Target, error) {
	registry := prometheus.NewRegistry()
	config.Cluster.Metrics = registry
	c, err := cluster.New(config.Connection, config.Cluster)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.Origin, err)
	}
	env := controllers.Env{Cluster: c, Clock: clock.RealClock{}, Metrics: registry, ResyncPeriod: config.ResyncPeriod}
	if config.Histograms != nil {
		env.Metrics = sharingHistograms{registry, config.Histograms}
	}
	t := &Target{env: env, registry: registry}
	if t.Group, err = t.NewGroup(config.Controllers); err != nil {
		return nil, err
	}
	return t, nil
}

// Run keeps the caches warm until ctx ends, and then closes the connection. It must outlast Lead.
func (t *Target) Run(ctx context.Context) { t.env.Cluster.Run(ctx) }

// UpdateCredentials switches to new credentials for the same server, once the server has accepted them.
// With an error, the CA alone or the identity alone may have been switched.
func (t *Target) UpdateCredentials(ctx context.Context, connection *rest.Config) error {
	return t.env.Cluster.UpdateCredentials(ctx, connection)
}

// Cluster is for what the process itself does there, such as holding a Lease.
func (t *Target) Cluster() *cluster.Cluster { return t.env.Cluster }

// Metrics gathers the Target's own series.
func (t *Target) Metrics() prometheus.Gatherer { return t.registry }

// Collector offers the same series to a registry that many Targets share.
func (t *Target) Collector() prometheus.Collector { return t.registry }
