// Package controllers is the contract between a controller and the program
// that hosts it. Each package below this one holds one controller, and exports
// its Config and New.
package controllers

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers/cluster"
)

// Controller keeps one kind of credential in order.
//
// Its constructor registers watches with the Cluster, which keeps them warm
// whether or not the controller runs.
type Controller interface {
	// Run works until ctx ends, and returns once no worker can write any more.
	// It may then be called again, for a new term of leadership.
	Run(ctx context.Context)
	// Ready says why the controller could not do its work now, or returns nil.
	Ready() error
	// Alive reports a fault that only a restart mends, or returns nil.
	Alive() error
}

// Env is what a host gives to a controller.
type Env struct {
	// Cluster is where the controller acts. The host runs it.
	Cluster *cluster.Cluster
	// Clock drives timers and backoff. Expiry is judged by the server's time.
	Clock clock.WithTicker
	// Metrics receives the controller's collectors.
	Metrics prometheus.Registerer
	// ResyncPeriod is how often every object is synced again without a
	// change. Zero means never.
	ResyncPeriod time.Duration
}

// Validate reports a missing dependency.
func (e Env) Validate() error {
	if e.Cluster == nil || e.Clock == nil || e.Metrics == nil {
		return errors.New("controllers.Env needs a Cluster, a Clock and Metrics")
	}
	return nil
}
