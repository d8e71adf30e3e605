package rootca

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
)

const (
	lockoutCheckPeriod = 30 * time.Second
	// rareCheckPeriod keeps the handshakes for 1,000 targets to ten a second.
	rareCheckPeriod = 5 * time.Minute
)

// lockoutSettings say how often, how hard and by which rule the monitor checks.
type lockoutSettings struct {
	startDelay, period time.Duration
	// samples is how many connections each route gets while no lockout is known.
	samples int
	// byCertificateNames is Config.LockoutByCertificateNames.
	byCertificateNames bool
}

func lockoutSettingsFor(c *cluster.Cluster, config Config) lockoutSettings {
	settings := lockoutSettings{
		period:             lockoutCheckPeriod,
		samples:            apiservers.Thorough,
		byCertificateNames: config.LockoutByCertificateNames || c.InFleet(),
	}
	if c.RareIdleWork() {
		// A fleet's targets start together, so jitter keeps them from all checking together.
		settings.startDelay = rand.N(lockoutCheckPeriod)
		settings.period = rareCheckPeriod - rand.N(rareCheckPeriod/5)
		settings.samples = 1
	}
	return settings
}

// lockoutMonitor checks that the published bundle still verifies the API servers.
// It runs on every replica, since a lockout can also cost the leader its Lease.
type lockoutMonitor struct {
	guard    *guard
	clock    clock.Clock
	settings lockoutSettings
	problems *events.Reporter
	gauge    prometheus.Gauge

	// published is the last published bundle that could be read.
	published *bundle.Bundle
	// verified holds the routes on which a published bundle has verified a certificate.
	verified  sets.Set[string]
	lockedOut []apiservers.Chain
}

func newLockoutMonitor(guard *guard, env controllers.Env, config Config, problems *events.Reporter) *lockoutMonitor {
	gauge := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "credkeeper_root_ca_lockout",
		Help: "1 while the published bundle does not verify an API server that pods reach.",
	})
	return &lockoutMonitor{
		guard:    guard,
		clock:    env.Clock,
		settings: lockoutSettingsFor(env.Cluster, config),
		problems: problems,
		verified: sets.New[string](),
		gauge:    gauge,
	}
}

func (m *lockoutMonitor) run(ctx context.Context) {
	select {
	case <-m.guard.view.configMaps.Synced():
	case <-ctx.Done():
	}
	m.pause(ctx, m.settings.startDelay)
	for ctx.Err() == nil {
		m.check(ctx)
		if m.published != nil {
			m.pause(ctx, m.settings.period)
		} else {
			m.pause(ctx, time.Second) // Until there is a bundle, there is nothing to ask the servers about.
		}
	}
}

func (m *lockoutMonitor) pause(ctx context.Context, duration time.Duration) {
	if duration == 0 {
		return
	}
	timer := m.clock.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C():
	case <-ctx.Done():
	}
}

func (m *lockoutMonitor) check(ctx context.Context) {
	const key = "lockout"
	ctx, cancel := context.WithTimeout(ctx, lockoutCheckPeriod)
	defer cancel()
	if published := m.guard.view.publishedBundle(ctx); published != nil {
		m.published = published
	}
	if m.published == nil {
		return
	}
	// Ending a lockout takes a thorough check, since one connection may reach the one server that is in order.
	samples := m.settings.samples
	if len(m.lockedOut) > 0 {
		samples = apiservers.Thorough
	}
	servers := m.guard.probe(ctx, samples)
	now, err := m.guard.now(ctx)
	if err != nil {
		now = m.clock.Now() // We may be locked out ourselves.
	}
	// A known lockout is judged anew below, unless its server could not be reached.
	m.lockedOut = slices.DeleteFunc(m.lockedOut, func(known apiservers.Chain) bool {
		onSameRoute := func(chain apiservers.Chain) bool { return chain.Route == known.Route }
		answered := slices.ContainsFunc(servers.Chains, onSameRoute) || len(servers.Failures) == 0
		return answered || m.published.Trust(known.Certificates, now) != bundle.Untrusted
	})
	m.lockedOut = append(m.failing(servers, now), m.lockedOut...)
	if len(m.lockedOut) > 0 {
		m.gauge.Set(1)
		m.problems.Report(ctx, key, events.Problem{Reason: "RootCALockout", Message: fmt.Sprintf(
			"Pods are locked out: the published bundle %.12s does not verify %v. "+
				"Give that server a certificate from a published CA, or publish its CA.",
			m.published.Digest, m.lockedOut[0])})
	} else {
		m.gauge.Set(0)
		m.problems.Resolve(key)
	}
}

// failing returns the chains that pods meet and the published bundle does not verify. A route that was never
// verified and is not listed is left out, since it may lead to a load balancer that pods do not use.
func (m *lockoutMonitor) failing(servers apiservers.Survey, now time.Time) []apiservers.Chain {
	failing := slices.DeleteFunc(servers.Chains, func(chain apiservers.Chain) bool {
		trusted := m.published.Trust(chain.Certificates, now) != bundle.Untrusted
		if trusted {
			m.verified.Insert(chain.Route)
		}
		return trusted
	})
	return slices.DeleteFunc(failing, func(chain apiservers.Chain) bool {
		namedForPods := m.settings.byCertificateNames && chain.IsForPods()
		reachedByPods := chain.Listed || m.verified.Has(chain.Route) || namedForPods
		return !reachedByPods
	})
}
