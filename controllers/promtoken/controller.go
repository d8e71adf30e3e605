// Package promtoken keeps an authenticated client for Prometheus' API, and
// follows its token as that is rotated, removed and restored.
package promtoken

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/prometheus/client_golang/api"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// Name is the controller's full name.
const Name = "prometheus-token-controller"

// Controller implements controllers.Controller. It writes nothing but Events,
// so every replica runs it.
type Controller struct {
	config    Config
	address   *url.URL
	transport *transport
	client    api.Client
	loops     *loop.Controller[probeState]
	prober    *loop.Loop[probeState, string]
	metrics   metrics
}

// probeState is what the probes have found and reported in one call of Run.
type probeState struct {
	problems *events.Reporter
	// lastStatus is used only by the prober's single worker.
	lastStatus status
}

// New returns the controller. env.Cluster is the one that holds the Secret.
func New(env controllers.Env, config Config) (*Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	address, err := config.validate()
	if err != nil {
		return nil, err
	}
	if config.TokenSecret.Name == "" && config.TokenFile == "" && kubeconfig.InPod() {
		config.TokenFile = kubeconfig.PodTokenFile
	}
	c := &Controller{
		config:    config,
		address:   address,
		transport: &transport{origin: address, query: address.Query(), header: ptr.Deref(config.Header, nil).Clone()},
	}
	// The transport adds the URL's query to each request, since API clients drop the query of their base address.
	address.RawQuery, address.ForceQuery = "", false
	if c.hasSource() && address.Scheme == "http" && !config.AllowHTTP {
		return nil, fmt.Errorf(
			"the token would go to %s unencrypted: use https, or allow it with --prometheus-allow-http", address)
	}
	c.client, err = api.NewClient(api.Config{Address: address.String(), RoundTripper: c.transport})
	if err != nil {
		return nil, err
	}
	c.loops = loop.NewController(env, func(problems *events.Reporter) *probeState {
		return &probeState{problems: problems}
	})
	c.prober, err = loop.New(c.loops, loop.Config[probeState, string]{
		Name:    Name + "/probe",
		Workers: 1,
		Keys:    func() []string { return []string{address.String()} },
		LogKey:  "url",
		Sync:    c.probe,
	})
	if err != nil {
		return nil, err
	}
	if err := c.followRoots(env); err != nil {
		return nil, err
	}
	switch {
	case config.TokenSecret.Name != "":
		err = c.followSecret(env, config.TokenSecret)
	case config.TokenFile != "":
		err = c.followFile(env, config.TokenFile)
	default:
		c.transport.setCredential(credential{})
	}
	if err != nil {
		return nil, err
	}
	return c, c.register(env.Metrics)
}

func (c *Controller) hasSource() bool {
	return c.config.TokenSecret.Name != "" || c.config.TokenFile != ""
}

// followRoots loads the CAs that verify Prometheus' certificate, and loads them again when their files change.
func (c *Controller) followRoots(env controllers.Env) error {
	if _, err := c.transport.loadRoots(c.config.CAFile); err != nil {
		return err
	}
	paths := podRootFiles()
	if c.config.CAFile != "" {
		paths = append(paths, c.config.CAFile)
	}
	if len(paths) == 0 {
		return nil
	}
	var lastLogged bundle.Digest
	return files.Follower{
		Name:  "prometheus-ca",
		Paths: func() []string { return paths },
		Reload: func(ctx context.Context) error {
			configured, err := c.transport.loadRoots(c.config.CAFile)
			if configured != nil && configured.Digest != lastLogged {
				lastLogged = configured.Digest
				configured.LogSkipped(klog.FromContext(ctx).WithValues("file", c.config.CAFile))
			}
			return err
		},
		Report: events.Track(env.Cluster, env.Cluster.Go, "PrometheusCARefused",
			"Keeping the roots for Prometheus as they are"),
	}.Start(env.Metrics, env.Cluster.Go)
}

// Client returns the one client, which uses the current token on each request.
// While the token is missing, requests fail with ErrNoToken.
func (c *Controller) Client() api.Client { return c.client }

// Transport is what Client sends through, for callers that stream replies. It
// refuses any host but the configured one.
func (c *Controller) Transport() http.RoundTripper { return c.transport }

// Run implements controllers.Controller.
func (c *Controller) Run(ctx context.Context) {
	if !c.hasSource() {
		klog.FromContext(ctx).WithName(Name).Info(
			"Querying Prometheus without a token: none is configured, and this is not a pod")
	}
	defer c.transport.closeIdleConnections()
	c.loops.Run(ctx)
}

// Ready implements controllers.Controller. It fails while the token is missing.
func (c *Controller) Ready() error {
	if err := c.loops.Ready(); err != nil {
		return err
	}
	return c.transport.credential.Load().missing
}

// Alive implements controllers.Controller.
func (c *Controller) Alive() error { return c.loops.Alive() }
