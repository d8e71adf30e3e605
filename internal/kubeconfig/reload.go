package kubeconfig

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/files"
)

// Loader yields a configuration, and the files on which it depends even if it fails.
type Loader interface {
	Load() (config *rest.Config, paths []string, err error)
}

// Cluster is the connection that receives changed credentials.
type Cluster interface {
	events.Cluster
	UpdateCredentials(context.Context, *rest.Config) error
	Go(task func(context.Context))
}

// Reloader follows a configuration on disk.
type Reloader struct {
	source Loader
	inUse  *rest.Config
	paths  []string
}

// NewReloader loads source for the first time.
func NewReloader(source Loader) (*Reloader, error) {
	config, paths, err := source.Load()
	return &Reloader{source: source, inUse: config, paths: paths}, err
}

// String names the source in a message.
func (r *Reloader) String() string { return fmt.Sprint(r.source) }

// Config is the first configuration. Call it before Start.
func (r *Reloader) Config() *rest.Config { return r.inUse }

// Start passes each change on to c for as long as c runs. name identifies the kubeconfig in metrics.
func (r *Reloader) Start(name string, c Cluster, metrics prometheus.Registerer) error {
	return files.Follower{
		Name:   name + "-kubeconfig",
		Paths:  func() []string { return r.paths },
		Reload: func(ctx context.Context) error { return r.reload(ctx, c) },
		Report: events.Track(c, c.Go, "KubeconfigRefused", "Keeping the connection as it is"),
	}.Start(metrics, c.Go)
}

func (r *Reloader) reload(ctx context.Context, c Cluster) error {
	config, paths, err := r.source.Load()
	r.paths = paths
	if err != nil || SameCredentials(config, r.inUse) {
		return err
	}
	next := rest.CopyConfig(config)
	if len(next.CAData) > 0 && slices.Contains(paths, PodCAFile) {
		// client-go prefers CAData, so this only tells the Cluster where the CA came from.
		next.CAFile = PodCAFile
	}
	if err := c.UpdateCredentials(ctx, next); err != nil {
		return fmt.Errorf("%v: %w", r.source, err)
	}
	r.inUse = config
	klog.FromContext(ctx).Info("Took up changed credentials", "source", r.source)
	return nil
}

// SameCredentials reports whether two configurations are equal in every field.
func SameCredentials(a, b *rest.Config) bool {
	// Functions are never deeply equal.
	x, y := *a, *b
	x.Proxy, y.Proxy = nil, nil
	return reflect.DeepEqual(x, y) && reflect.DeepEqual(proxyOf(a), proxyOf(b))
}

func proxyOf(config *rest.Config) *url.URL {
	server, err := url.Parse(config.Host)
	if err != nil || config.Proxy == nil {
		return nil
	}
	proxy, _ := config.Proxy(&http.Request{URL: server})
	return proxy
}
