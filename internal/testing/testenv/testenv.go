// Package testenv gives unit tests a controllers.Env on a fake API server.
package testenv

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

// Env is a running Cluster and the server behind it.
type Env struct {
	controllers.Env
	API *fakeapi.Server

	t        *testing.T
	registry *prometheus.Registry
}

// New returns an Env that runs until the test ends.
func New(t *testing.T, options cluster.Options) *Env {
	t.Helper()
	api, registry := fakeapi.New(), prometheus.NewRegistry()
	options.Metrics = registry
	if options.DisableCache {
		api.RefuseStreamedLists()
	}
	target, err := cluster.New(api.Config(), options)
	expect.NoError(t, err)
	expect.Running(t, target.Run)
	env := controllers.Env{Cluster: target, Clock: clock.RealClock{}, Metrics: registry}
	return &Env{Env: env, API: api, t: t, registry: registry}
}

// Run runs test under a fake clock, once with the cache and streamed lists, and once with neither.
func Run(t *testing.T, test func(*testing.T, *Env)) {
	t.Helper()
	for name, options := range map[string]cluster.Options{"cached": {}, "live": {DisableCache: true}} {
		t.Run(name, func(t *testing.T) { RunWith(t, options, test) })
	}
}

// RunWith runs test under a fake clock. It fails if a goroutine is left behind.
func RunWith(t *testing.T, options cluster.Options, test func(*testing.T, *Env)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, New(t, options)) })
}

// Pass moves the fake clock on, and returns when all work that is due is done.
func Pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// JumpServerClock puts the server's clock ahead. A second later it makes a request, so that the Cluster notices.
func (e *Env) JumpServerClock(by time.Duration) {
	e.t.Helper()
	e.API.SetSkew(by)
	Pass(time.Second)
	_, err := e.Cluster.Now(e.t.Context())
	expect.NoError(e.t, err)
}

// Metric returns the value of a series that must exist, given as name or name{label="value"}.
func (e *Env) Metric(series string) float64 {
	e.t.Helper()
	value, found := e.Lookup(series)
	if !found {
		e.t.Fatalf("there is no series %s", series)
	}
	return value
}

// Lookup is Metric for a series that may be absent.
func (e *Env) Lookup(series string) (float64, bool) {
	e.t.Helper()
	families, err := e.registry.Gather()
	expect.NoError(e.t, err)
	name, selector, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			var labels []string
			for _, label := range metric.GetLabel() {
				labels = append(labels, label.GetName()+`="`+label.GetValue()+`"`)
			}
			if family.GetName() == name && strings.Contains(strings.Join(labels, ","), selector) {
				return metric.GetGauge().GetValue() + metric.GetCounter().GetValue(), true
			}
		}
	}
	return 0, false
}
