// Package cluster is one connection to one Kubernetes cluster: its clients,
// shared informers, REST mapper and clock.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/internal/fence"
)

// FieldManager is the name under which credkeeper's writes are recorded.
const FieldManager = "credkeeper"

// Options tune a Cluster. The zero value is ready to use.
type Options struct {
	// Name tells this cluster from others in metrics. It defaults to "target".
	Name string
	// Version is shown in user agents.
	Version string
	// Namespace, when set, is the only one in which controllers act.
	Namespace string
	// QPS and Burst limit each client apart. A negative QPS means no limit;
	// zero keeps the rest.Config's value, or else client-go's default.
	QPS   float32
	Burst int
	// DisableCache makes informers keep names only and read objects live.
	DisableCache bool
	// DryRun logs each write and answers it without sending it.
	DryRun bool
	// Clock paces rediscovery. It defaults to the real clock.
	Clock clock.PassiveClock
	// Metrics, when set, receives the connection's collectors.
	Metrics prometheus.Registerer
}

// Cluster holds everything that belongs to one API server.
type Cluster struct {
	options    Options
	server     *url.URL
	connection *connection
	transport  http.RoundTripper
	time       *serverTime
	mapper     *mapper
	informers  informerFactory
	events     corev1client.EventsGetter
	tasks      tasks
}

// New returns a Cluster for a ready configuration. It sends no request.
func New(config *rest.Config, options Options) (*Cluster, error) {
	c := &Cluster{options: options.withDefaults(config), connection: &connection{sockets: connrotation.NewConnectionTracker()}}
	c.informers.informers = map[informerKey]anyInformer{}
	var err error
	if c.server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	first, err := c.connection.newLink(config)
	if err != nil {
		return nil, err
	}
	c.connection.use(first)
	if c.connection.trust, err = trustedCA(config); err != nil {
		return nil, err
	}

	c.time = &serverTime{ask: func(ctx context.Context) error { return c.get(ctx, c.transport, "/version", "server-time") }}
	c.transport = fence.Transport{Next: c.time.observing(c.connection)}
	if options.DryRun {
		c.transport = dryRun{c.transport}
	}
	if err := c.buildClients(); err != nil {
		return nil, err
	}
	return c, c.options.Metrics.Register(c.time.skewGauge(c.options.Name))
}

func (o Options) withDefaults(config *rest.Config) Options {
	o.Name = cmp.Or(o.Name, "target")
	o.Version = cmp.Or(o.Version, "embedded")
	o.QPS = cmp.Or(o.QPS, config.QPS, rest.DefaultQPS)
	o.Burst = cmp.Or(o.Burst, config.Burst, rest.DefaultBurst)
	if o.Clock == nil {
		o.Clock = clock.RealClock{}
	}
	if o.Metrics == nil {
		o.Metrics = prometheus.NewRegistry()
	}
	return o
}

func (c *Cluster) buildClients() (err error) {
	if c.events, err = corev1client.NewForConfig(c.Config("events")); err != nil {
		return err
	}
	c.mapper, err = newMapper(c.Config("dynamic"), c.options.Clock)
	return err
}

// Config returns the configuration for a client with its own user agent and
// rate limit. All clients share one connection, and see its credentials change.
func (c *Cluster) Config(client string) *rest.Config {
	config := &rest.Config{
		Host:      c.server.String(),
		Transport: c.transport,
		UserAgent: c.userAgent(client),
		QPS:       c.options.QPS,
		Burst:     c.options.Burst,
		ContentConfig: rest.ContentConfig{
			ContentType:        apiruntime.ContentTypeProtobuf,
			AcceptContentTypes: apiruntime.ContentTypeProtobuf + "," + apiruntime.ContentTypeJSON,
		},
	}
	if config.QPS > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, config.Burst)
	}
	return config
}

func (c *Cluster) userAgent(client string) string {
	return fmt.Sprintf("credkeeper/%s (%s/%s) %s", c.options.Version, runtime.GOOS, runtime.GOARCH, client)
}

// Server is the API server's address.
func (c *Cluster) Server() string { return c.server.Redacted() }

// Namespace is the only namespace in which controllers act, or "" for all.
func (c *Cluster) Namespace() string { return c.options.Namespace }

// Covers reports whether controllers may act in a namespace.
func (c *Cluster) Covers(namespace string) bool {
	return c.options.Namespace == "" || c.options.Namespace == namespace
}

// DryRun reports whether writes are only logged.
func (c *Cluster) DryRun() bool { return c.options.DryRun }

// CA returns the PEM by which the connection trusts the server, or "" if it
// has none of its own.
func (c *Cluster) CA() string { return c.connection.ca() }
