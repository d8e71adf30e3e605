// Package cluster is everything that a controller needs of one Kubernetes
// cluster. Cluster is a facade over the connection, the informers, the server's
// clock, discovery and Events.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers/cluster/internal/connection"
	"github.com/credkeeper/credkeeper/controllers/cluster/internal/listwatch"
	"github.com/credkeeper/credkeeper/controllers/cluster/internal/mapper"
	"github.com/credkeeper/credkeeper/controllers/cluster/internal/serverclock"
	"github.com/credkeeper/credkeeper/internal/decodelimit"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/paging"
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
	// HostAlias, when set, is the host name by which clients know the server.
	// client-go keeps metrics for each host for ever, so Clusters that come
	// and go should share one.
	HostAlias string
	// Untrusted is for a server that may be hostile. No redirect is followed, and
	// there are limits on its replies, on what they decode to, and on the objects that informers keep.
	Untrusted bool
	// LightInformers makes every informer Light. See Scope.
	LightInformers bool
	// RareIdleWork is for a process with very many Clusters. Queues refresh
	// their gauges, silent watches are resumed, and controllers make their periodic checks, less often.
	RareIdleWork bool
	// InFleet is the preset for one target of a fleet. It sets Untrusted, LightInformers
	// and RareIdleWork, for the root CA publisher Config.LockoutByCertificateNames,
	// and for the token requestor Config.FewNamespacesInMetrics.
	InFleet bool
}

// Cluster holds everything that belongs to one API server.
type Cluster struct {
	options    Options
	connection *connection.Connection
	// transport is the connection behind the server clock, the fence and any dry run.
	transport http.RoundTripper
	clock     *serverclock.Clock
	mapper    *mapper.Mapper
	informers informerRegistry
	pacer     *listwatch.Pacer
	events    events.Recorder
	tasks     tasks

	ca                                            atomic.Pointer[string]
	caChanged, clockJumped, reconnected, troubled handlers
}

// New returns a Cluster for a ready configuration. It sends no request.
func New(config *rest.Config, options Options) (*Cluster, error) {
	c := &Cluster{
		options:   options.withDefaults(config),
		pacer:     listwatch.NewPacer(),
		informers: informerRegistry{shared: map[informerKey]*sharedInformer{}, factories: map[string]*factory{}},
	}
	var err error
	if c.connection, err = connection.New(config, !c.options.Untrusted, c.userAgent); err != nil {
		return nil, err
	}
	c.connection.OnDial = c.reconnected.notify
	c.connection.OnRejection = c.troubled.notify
	ca, err := trustedCA(config)
	if err != nil {
		return nil, err
	}
	c.ca.Store(&ca)
	c.buildTransport()
	c.events = events.NewRecorder(c)
	if c.mapper, err = mapper.New(c.Config("dynamic"), c.options.Clock); err != nil {
		return nil, err
	}
	return c, c.options.Metrics.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "credkeeper_clock_skew_seconds",
		Help:        "How far this process's clock is ahead of the API server's, to within half a second.",
		ConstLabels: prometheus.Labels{"connection": c.options.Name},
	}, func() float64 { return c.clock.Skew().Seconds() }))
}

func (o Options) withDefaults(config *rest.Config) Options {
	if o.InFleet {
		o.Untrusted = true
		o.LightInformers = true
		o.RareIdleWork = true
	}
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

func (c *Cluster) buildTransport() {
	c.transport = c.connection
	if c.options.HostAlias != "" {
		c.transport = c.connection.Aliased()
	}
	probe := func(ctx context.Context, transport http.RoundTripper) error {
		return c.connection.Probe(ctx, transport, "/version", "server-time")
	}
	c.clock = serverclock.New(c.transport, probe, c.clockJumped.notify)
	c.transport = c.decodePolicy().Transport(paging.LimitPages(fence{c.clock}))
	if c.options.DryRun {
		c.transport = dryRun{c.transport}
	}
}

func (c *Cluster) decodePolicy() decodelimit.Policy {
	if c.options.Untrusted {
		return decodelimit.Untrusted
	}
	return decodelimit.Trusted
}

// Config returns the configuration for a client with its own user agent and
// rate limit. All clients share one connection, and see its credentials change.
func (c *Cluster) Config(client string) *rest.Config {
	server := *c.connection.Server()
	server.Host = cmp.Or(c.options.HostAlias, server.Host)
	config := &rest.Config{
		Host:      server.String(),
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
func (c *Cluster) Server() string { return c.connection.Server().Redacted() }

// ServerName is the name for which the server's certificate is verified, or "" for the host in its address.
func (c *Cluster) ServerName() string { return c.connection.ServerName() }

// ProxyURL is the proxy that the configuration names, with any password, or nil.
func (c *Cluster) ProxyURL() *url.URL { return c.connection.ProxyURL() }

// OnReconnect registers a function to be told when a connection has been opened, or a watch works again
// after a failure. The API server may have restarted with other flags. The function must not block.
func (c *Cluster) OnReconnect(handler func()) { c.reconnected.add(handler) }

// OnTrouble registers a function to be told when a list or a watch has failed, or the server has answered 401.
// Controllers may then become unready within seconds. The function must not block.
func (c *Cluster) OnTrouble(handler func()) { c.troubled.add(handler) }

// Namespace is the only namespace in which controllers act, or "" for all.
func (c *Cluster) Namespace() string { return c.options.Namespace }

// Covers reports whether controllers may act in a namespace.
func (c *Cluster) Covers(namespace string) bool {
	return c.options.Namespace == "" || c.options.Namespace == namespace
}

// QPS is the rate limit of each client, or negative for none.
func (c *Cluster) QPS() float32 { return c.options.QPS }

// RareIdleWork reports whether periodic work should be spread thin, because the process has very many Clusters.
func (c *Cluster) RareIdleWork() bool { return c.options.RareIdleWork }

// InFleet reports whether the Cluster was made with the preset of that name.
func (c *Cluster) InFleet() bool { return c.options.InFleet }

// DryRun reports whether writes are only logged.
func (c *Cluster) DryRun() bool { return c.options.DryRun }

// Now returns a time that the API server's clock has reached for certain, and
// passed by little more than a second. It comes from the Date header of the
// newest reply, and costs a request when there is no recent one.
func (c *Cluster) Now(ctx context.Context) (time.Time, error) { return c.clock.Now(ctx) }

// OnClockJump registers a function to be told when the server's clock has gained
// on the local one, so that timers set by Now would fire late. It must not block.
func (c *Cluster) OnClockJump(handler func()) { c.clockJumped.add(handler) }

// Resource returns a dynamic client for any kind that the server serves, in
// the first of versions that it has, or else in its preferred version.
//
// Discovery runs at first use, and again for an unknown kind, but at most once
// a minute for all callers together. Until then the error satisfies
// meta.IsNoMatchError.
func (c *Cluster) Resource(
	ctx context.Context, kind schema.GroupKind, versions ...string,
) (dynamic.NamespaceableResourceInterface, *meta.RESTMapping, error) {
	return c.mapper.Resource(ctx, kind, versions)
}

// InvalidateDiscovery has Resource run discovery again, within the same limit.
// Call it when the server no longer serves a resource that Resource returned.
func (c *Cluster) InvalidateDiscovery() { c.mapper.Invalidate() }
