package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const requestTimeout = time.Minute

// Factory makes the clients of every command.
type Factory struct {
	// Version and Command go into the user agent.
	Version, Command string
	// LogWarnings passes on the API server's warnings. A command that writes needs those of admission.
	LogWarnings bool
}

// Connect returns the clients for one of the user's own kubeconfigs, or for the pod's credentials.
func (f Factory) Connect(ctx context.Context, source kubeconfig.Source) (*Clients, error) {
	config, _, err := source.Load()
	if err != nil {
		return nil, err
	}
	clients, err := f.NewClients(config, cluster.Options{})
	if err != nil {
		return nil, fmt.Errorf("%v: %w", source, err)
	}
	clients.Source = source
	// An exec plugin may open a browser for a login, which can take longer than requestTimeout.
	// So the plugin is run first, by a request that has no such limit.
	if config.ExecProvider != nil {
		_, err := clients.Cluster.Now(ctx)
		if err != nil && strings.Contains(err.Error(), "getting credentials") {
			return nil, fmt.Errorf("%v: %w", source, errors.Unwrap(err))
		}
	}
	return clients, nil
}

// ConnectUntrusted returns the clients for a kubeconfig from a fleet's Secret, once its API server has answered
// a probe. If namespace is set, the target is confined to that namespace.
func (f Factory) ConnectUntrusted(ctx context.Context, config *rest.Config, namespace string) (*Clients, error) {
	clients, err := f.NewClients(config, targets.ClusterOptions(cluster.Options{Namespace: namespace}))
	if err != nil {
		return nil, err
	}
	if err := targets.Probe(ctx, clients.Cluster); err != nil {
		clients.Cluster.Close()
		return nil, err
	}
	return clients, nil
}

// NewClients returns the clients for a configuration that is already loaded. It sends no request.
func (f Factory) NewClients(config *rest.Config, options cluster.Options) (*Clients, error) {
	options.Version = f.Version
	options.QPS = -1 // A command sends one request after another, so it needs no rate limit.
	connected, err := cluster.New(config, options)
	if err != nil {
		return nil, err
	}
	shared := connected.Config(f.Command)
	shared.Timeout = requestTimeout
	if !f.LogWarnings {
		shared.WarningHandlerWithContext = rest.NoWarnings{}
	}
	clients := &Clients{Cluster: connected, Config: config, shared: shared}
	var coreErr, leasesErr, rbacErr, metadataErr error
	clients.Core, coreErr = corev1client.NewForConfig(shared)
	clients.Leases, leasesErr = coordinationv1client.NewForConfig(shared)
	clients.RBAC, rbacErr = rbacv1client.NewForConfig(shared)
	clients.Metadata, metadataErr = metadata.NewForConfig(shared)
	return clients, errors.Join(coreErr, leasesErr, rbacErr, metadataErr)
}
