package cluster

import (
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// Source yields a cluster's current configuration.
type Source interface {
	// Load returns the configuration, and the files on which it depends even
	// if it fails.
	Load() (config *rest.Config, paths []string, err error)
}

// NewReloading is New for a configuration that changes on disk. While the
// Cluster runs, it passes each change to UpdateCredentials.
func NewReloading(source Source, options Options) (*Cluster, error) {
	reloader, err := kubeconfig.NewReloader(source)
	if err != nil {
		return nil, err
	}
	c, err := New(reloader.Config(), options)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", source, err)
	}
	return c, reloader.Start(c.options.Name, c, c.options.Metrics)
}

// Follow is NewReloading.
//
// Deprecated: Use NewReloading.
func Follow(source Source, options Options) (*Cluster, error) { return NewReloading(source, options) }
