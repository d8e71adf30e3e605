package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/cache"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

// ClusterFlags choose what a command reads: the cluster of a kubeconfig, one target of a fleet, or a whole fleet.
type ClusterFlags struct {
	Fleet      options.Fleet
	kubeconfig options.Kubeconfig
	// fleetTarget is the value of --fleet-target, which Validate parses into targetSecret.
	fleetTarget  string
	targetSecret cache.ObjectName
}

// AddFlags adds the sections "kubeconfig" and "fleet".
func (f *ClusterFlags) AddFlags(sections *cliflag.NamedFlagSets) {
	f.kubeconfig.AddFlags(sections.FlagSet("kubeconfig"))
	fleetFlags := sections.FlagSet("fleet")
	f.Fleet.AddFlags(fleetFlags)
	fleetFlags.StringVar(&f.fleetTarget, "fleet-target", "",
		"The one target of a fleet to look at, as namespace/name of its Secret. It needs no --fleet-namespaces.")
}

// AddTargetNamespaceFlag adds --target-namespace to a command that otherwise reads all namespaces.
func AddTargetNamespaceFlag(flags *pflag.FlagSet, namespace *string) {
	flags.StringVar(namespace, "target-namespace", "",
		"Look at this namespace only, which needs no cluster-wide permission.")
}

// Validate checks the flags. It must be called before the methods below.
func (f *ClusterFlags) Validate() error {
	if f.fleetTarget != "" {
		name, err := cache.ParseObjectName(f.fleetTarget)
		if err != nil || name.Namespace == "" || name.Name == "" {
			return errors.New("--fleet-target: write it as namespace/name of the target's Secret")
		}
		f.targetSecret = name
		f.Fleet.Namespaces = []string{name.Namespace}
	}
	return f.Fleet.Validate(f.kubeconfig)
}

// ValidateOneCluster replaces Validate in a command that cannot read a whole fleet.
func (f *ClusterFlags) ValidateOneCluster() error {
	if err := f.Validate(); err != nil {
		return err
	}
	if f.WholeFleet() {
		return errors.New("--fleet-target: this command looks at one cluster: name it")
	}
	return nil
}

// ValidateAddresses refuses the values of --api-server-addresses that cannot be used with a fleet.
func (f *ClusterFlags) ValidateAddresses(addresses string) error {
	switch {
	case f.Fleet.Enabled() && addresses == apiservers.Endpoints:
		return errors.New("--api-server-addresses: the endpoints of a fleet's target are not trusted: " +
			"list the addresses yourself, with --fleet-target")
	case f.WholeFleet() && addresses != "" && addresses != apiservers.None:
		return errors.New("--api-server-addresses: addresses belong to one cluster: name it with --fleet-target")
	}
	return nil
}

// WholeFleet reports whether the flags choose all targets of a fleet. If so use ConnectFleet, and otherwise Connect.
func (f *ClusterFlags) WholeFleet() bool { return f.Fleet.Enabled() && f.fleetTarget == "" }

// Connect returns the clients of the one cluster that the flags choose.
func (f *ClusterFlags) Connect(ctx context.Context, factory Factory) (*Clients, error) {
	if f.fleetTarget != "" {
		return f.connectFleetTarget(ctx, factory)
	}
	homeSource, targetSource, err := kubeconfig.Choice(f.kubeconfig).Resolve()
	if err != nil {
		return nil, err
	}
	target, err := factory.Connect(ctx, targetSource)
	if err != nil {
		return nil, err
	}
	target.home = sync.OnceValues(func() (*Clients, error) { return factory.Connect(ctx, homeSource) })
	return target, nil
}

// PossibleHome returns the source of a cluster that may be the target's home, though the flags do not say so.
func (f *ClusterFlags) PossibleHome() (home kubeconfig.Source, exists bool) {
	return kubeconfig.Choice(f.kubeconfig).PossibleHome()
}

func (f *ClusterFlags) connectFleetTarget(ctx context.Context, factory Factory) (*Clients, error) {
	whole, err := f.ConnectFleet(ctx, factory)
	if err != nil {
		return nil, err
	}
	target, err := whole.connectByName(ctx, f.targetSecret)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.targetSecret, err)
	}
	return target, nil
}

// ConnectFleet connects to the home cluster of the fleet that the flags choose.
func (f *ClusterFlags) ConnectFleet(ctx context.Context, factory Factory) (*Fleet, error) {
	homeSource, _, err := kubeconfig.Choice(f.kubeconfig).Resolve()
	if err != nil {
		return nil, err
	}
	home, err := factory.Connect(ctx, homeSource)
	if err != nil {
		return nil, err
	}
	clusters := targets.NewClusterReader(home.Core.RESTClient(), home.Metadata)
	return &Fleet{Home: home, Selection: fleet.SelectionOf(f.Fleet), clusters: clusters, factory: factory}, nil
}
