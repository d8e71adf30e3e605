package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// Source yields a cluster's current configuration.
type Source interface {
	// Load returns the configuration, and the files on which it depends even
	// if it fails.
	Load() (config *rest.Config, paths []string, err error)
}

// Follow is New for a configuration that changes on disk. While the Cluster
// runs, it takes up new credentials and CAs once the server has accepted them.
func Follow(source Source, options Options) (*Cluster, error) {
	config, paths, err := source.Load()
	if err != nil {
		return nil, err
	}
	c, err := New(config, options)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", source, err)
	}
	r := &reloader{cluster: c, source: source, loaded: config, paths: paths}
	return c, files.Follower{
		Name:    c.options.Name + "-kubeconfig",
		Paths:   func() []string { return r.paths },
		Reload:  r.reload,
		Refused: r.report,
	}.Start(c.options.Metrics, c.Go)
}

type reloader struct {
	cluster *Cluster
	source  Source
	loaded  *rest.Config
	paths   []string
}

func (r *reloader) reload(ctx context.Context) error {
	config, paths, err := r.source.Load()
	r.paths = paths
	switch {
	case err != nil:
		return err
	case sameCredentials(config, r.loaded):
		return nil
	case config.Host != r.loaded.Host:
		return fmt.Errorf("%v: it names another server, which may be another cluster: restart to switch", r.source)
	}
	connection := r.cluster.connection
	next, err := connection.newLink(config)
	if err == nil {
		err = r.try(ctx, next)
	}
	if err != nil {
		return fmt.Errorf("%v: its new credentials do not work: %w", r.source, err)
	}
	connection.use(next)
	r.loaded = config
	// A pod's CA file is a copy of its namespace's ConfigMap. Handing its
	// changes to the publisher would spread an edit there to all namespaces.
	if !slices.Contains(paths, kubeconfig.PodCAFile) {
		connection.setCA(string(config.CAData))
	}
	klog.FromContext(ctx).Info("Took up changed credentials", "source", r.source)
	return nil
}

// try asks for a path that is open to every authenticated user, and to no other.
func (r *reloader) try(ctx context.Context, next *link) error {
	probe := func(l *link) error { return r.cluster.get(ctx, l, "/api", "credential-probe") }
	err := probe(next)
	if errors.Is(err, statusError(http.StatusForbidden)) && probe(r.cluster.connection.current.Load()) != nil {
		return nil // discovery is closed to us, so a 403 is the best answer to be had
	}
	if err == nil {
		return nil
	}
	utilnet.CloseIdleConnectionsFor(next.RoundTripper)
	if isOutage(err) {
		return errors.Join(files.ErrUndecided, err)
	}
	return err
}

func isOutage(err error) bool {
	if status, answered := errors.AsType[statusError](err); answered {
		return status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
	}
	return utilnet.IsConnectionRefused(err) || utilnet.IsTimeout(err) || utilnet.IsProbableEOF(err)
}

func (r *reloader) report(ctx context.Context, err error) {
	r.cluster.WarnOfProcess(ctx, "KubeconfigRefused", fmt.Sprintf("Keeping the connection as it is: %v", err))
}

func sameCredentials(a, b *rest.Config) bool {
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
