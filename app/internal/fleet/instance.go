package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// instance is one Target that a member has built. It runs once at most.
type instance struct {
	*target.Target
	// rootCA feeds the publisher, if the Secret has the key for a bundle.
	rootCA *rootCASource
	// troubled holds a signal from a failure that the member has not looked into yet.
	troubled chan struct{}
	// stop returns once the controllers have stopped and the connection is closed.
	stop func()
}

// rootCASource offers the bundle of a target's Secret to its publisher.
type rootCASource struct{ bundle.Latest }

// Ready implements rootca.Source. The fleet's own readiness covers the watch on the Secret.
func (*rootCASource) Ready() error { return nil }

// connect builds an instance for the Secret's last valid version, and returns it if its server answers a probe.
func (f *Fleet) connect(ctx context.Context, name string, s memberState, via *rest.Config) (*instance, error) {
	i := &instance{rootCA: &rootCASource{}, troubled: make(chan struct{}, 1)}
	i.offerRootCA(s.inEffect)
	spec := s.valid
	settings := settingsOf(name, spec)
	if spec.HasRootCA() {
		settings.RootCA = i.rootCA
	}
	var err error
	i.Target, err = target.New(target.Config{
		Connection:   via,
		Origin:       "the kubeconfig",
		Cluster:      f.clusterOptions(spec),
		ResyncPeriod: f.config.ResyncPeriod,
		Controllers:  f.config.Controllers(settings),
		Histograms:   f.registry,
	})
	if err != nil {
		return nil, fmt.Errorf("it cannot be built: %w", err)
	}
	i.Cluster().OnTrouble(i.signalTrouble)
	i.stop = i.Cluster().Close
	if err := targets.Probe(ctx, i.Cluster()); err != nil {
		i.stop()
		return nil, err
	}
	return i, nil
}

func (i *instance) signalTrouble() {
	select {
	case i.troubled <- struct{}{}:
	default:
	}
}

// probe asks a target's server over a new connection, since an open one says nothing of whether a new one would work.
func (f *Fleet) probe(ctx context.Context, spec targets.Spec, via *rest.Config) error {
	c, err := cluster.New(via, f.clusterOptions(spec))
	if err != nil {
		return err
	}
	defer c.Close()
	return targets.Probe(ctx, c)
}

func (f *Fleet) clusterOptions(spec targets.Spec) cluster.Options {
	options := targets.ClusterOptions(f.config.Cluster)
	options.Namespace = spec.Namespace
	return options
}

// run starts the informers and the controllers, and returns at once.
func (i *instance) run(ctx context.Context) {
	// The connection must outlast the controllers.
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	leading, stopLeading := context.WithCancel(ctx)
	var goroutines sync.WaitGroup
	goroutines.Go(func() { i.Run(connected) })
	goroutines.Go(func() {
		defer disconnect()
		i.Lead(leading)
	})
	i.stop = func() {
		stopLeading()
		goroutines.Wait()
	}
}

// offerRootCA passes the bundle that is in effect on to the publisher.
func (i *instance) offerRootCA(inEffect effects) {
	if inEffect.rootCA != nil {
		i.rootCA.Set(inEffect.rootCA)
	}
	if inEffect.rootCARefusal != nil {
		i.rootCA.Refuse(inEffect.rootCARefusal)
	}
}

// unready returns the controllers that cannot work, and why.
func (i *instance) unready() (names []string, cause error) {
	// Watches that are open outlast their credential, so the controllers themselves would not notice for minutes.
	var rejected error
	if i.Cluster().CredentialsRejected() {
		rejected = errors.New("the server has answered 401")
	}
	for _, check := range i.Status() {
		if err := errors.Join(check.Ready(), check.Alive(), rejected); err != nil {
			names = append(names, check.Name)
			cause = errors.Join(cause, err)
		}
	}
	return names, cause
}

// isListing reports whether a first list is on its way.
// A list that has failed does not count, so that a target without RBAC keeps no other waiting.
func (i *instance) isListing() bool {
	_, cause := i.unready()
	return errors.Is(cause, cluster.ErrFirstList)
}
