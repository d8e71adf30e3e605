package cli

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/targets"
)

// Fleet is a set of targets, and the home cluster that holds their Secrets and the daemon's Leases.
type Fleet struct {
	Home      *Clients
	Selection targets.Selection
	clusters  *targets.ClusterReader
	factory   Factory
}

// readSecret returns what a target's Secret, and its Cluster if it has one, say about the target.
func (f *Fleet) readSecret(ctx context.Context, name cache.ObjectName) (targets.Spec, error) {
	secret, err := f.Home.Core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return targets.Spec{}, err
	}
	spec := f.Selection.Parse(secret)
	if f.clusters.Pauses(ctx, f.Selection, secret) {
		return spec.WithPause(), nil
	}
	return spec, nil
}

// connect returns the clients of a target. It fails if the target does not answer.
func (f *Fleet) connect(ctx context.Context, name cache.ObjectName, spec targets.Spec) (*Clients, error) {
	if spec.Refusal != nil {
		return nil, fmt.Errorf("its Secret is refused: %w", spec.Refusal)
	}
	target, err := f.factory.ConnectUntrusted(ctx, spec.Connection, spec.Namespace)
	if err != nil {
		return nil, targets.ForSpec(err, spec)
	}
	target.Fleet = f
	target.FleetTarget = name.String()
	target.home = func() (*Clients, error) { return f.Home, nil }
	return target, nil
}

// connectByName connects to the target with the named Secret.
// It lists the targets first, so that it never fetches the data of a Secret that is not a target.
func (f *Fleet) connectByName(ctx context.Context, name cache.ObjectName) (*Clients, error) {
	names, err := f.Selection.List(ctx, f.Home.Metadata, f.Home.Core)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(names, name) {
		return nil, fmt.Errorf("it is not among %v: check its name, and the --fleet flags", f.Selection)
	}
	spec, err := f.readSecret(ctx, name)
	if err != nil {
		return nil, err
	}
	return f.connect(ctx, name, spec)
}
