package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	// maxBackoff is the longest time from the start of one try to that of the next.
	maxBackoff = 30 * time.Second
	// maxTurn is how long a target may count as starting, and keep others waiting, while it lists.
	maxTurn   = 5 * time.Second
	startPoll = 50 * time.Millisecond
	// checkPeriod is how often a serving target's readiness is read, which takes no request.
	checkPeriod        = 5 * time.Second
	unreadyCheckPeriod = time.Second
	// unreadyProbePeriod is how often a target is probed that answers and is not ready.
	unreadyProbePeriod = 10 * time.Second
	// unreadyGrace is how long that may last without an Event.
	unreadyGrace = 15 * time.Second
	// failuresUntilDown is more than one, so that a single slow reply stops nothing.
	failuresUntilDown = 2
)

var errCredentialsRejected = errors.New("the server does not work with its changed credential or CA: correct them. The log has the cause")

// running is a target that has been started.
type running struct {
	target *target.Target
	stop   func()
	// unreadySince is zero while the target is ready.
	unreadySince time.Time
	// nextProbe and nextUpdate pace the requests for a target that is not ready, and for credentials that were rejected.
	nextProbe, nextUpdate time.Time
	// failedUpdates counts since the last that succeeded. One that fails may have taken up half of the credentials.
	failedUpdates int
}

func run(ctx context.Context, t *target.Target) *running {
	// The connection must outlast the controllers.
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	leading, stopLeading := context.WithCancel(ctx)
	var goroutines sync.WaitGroup
	goroutines.Go(func() { t.Run(connected) })
	goroutines.Go(func() {
		defer disconnect()
		t.Lead(leading)
	})
	return &running{target: t, unreadySince: time.Now(), stop: func() {
		stopLeading()
		goroutines.Wait()
	}}
}

// unready returns the controllers that cannot work, and why.
func (r *running) unready() (names []string, cause error) {
	for _, check := range r.target.Status() {
		if err := errors.Join(check.Ready(), check.Alive()); err != nil {
			names, cause = append(names, check.Name), errors.Join(cause, err)
		}
	}
	return names, cause
}

// listing is false for a list that has failed, so that a target without RBAC keeps no other waiting.
func (r *running) listing() bool {
	_, cause := r.unready()
	return errors.Is(cause, cluster.ErrFirstList)
}

// start probes the server, and runs the target if that answers. It returns the time until the next step.
func (m *member) start(ctx, current context.Context) time.Duration {
	began := time.Now()
	t, err := m.reach(current)
	if err != nil {
		m.noteFailure(current, err)
		return backoff(m.failures) - time.Since(began)
	}
	m.failures = 0
	m.status.enter(ctx, stateStarting)
	if m.starting.Acquire(current, 1) != nil {
		t.Cluster().Close()
		return 0
	}
	defer m.starting.Release(1)
	m.running = run(ctx, t)
	m.status.showMetrics(t.Collector())

	turn, endTurn := context.WithTimeout(current, maxTurn)
	defer endTurn()
	for m.running.listing() && turn.Err() == nil {
		sleep(turn, startPoll)
	}
	return 0
}

// reach returns a target with the newest connection that works. It is not running yet.
func (m *member) reach(ctx context.Context) (*target.Target, error) {
	t, err := m.connect(ctx, m.good.Connection)
	if failure, _ := errors.AsType[targets.ProbeError](err); failure.NeedsEdit && m.accepted != nil && m.accepted != m.good.Connection {
		if t, err := m.connect(ctx, m.accepted); err == nil {
			return t, nil
		}
	}
	return t, err
}

func (m *member) connect(ctx context.Context, connection *rest.Config) (*target.Target, error) {
	t, err := m.build(connection)
	if err != nil {
		return nil, fmt.Errorf("it cannot be built: %w", err)
	}
	if err := targets.Probe(ctx, t.Cluster()); err != nil {
		t.Cluster().Close()
		return nil, err
	}
	m.accept(ctx, connection)
	return t, nil
}

// probe uses a connection of its own, since an open one says nothing of whether a new one would work.
func (m *member) probe(ctx context.Context) error {
	c, err := cluster.New(m.accepted, m.clusterOptions())
	if err != nil {
		return err
	}
	defer c.Close()
	return targets.Probe(ctx, c)
}

func (m *member) noteFailure(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	if m.failures++; m.failures >= failuresUntilDown {
		m.stopTarget()
		m.status.enter(ctx, stateUnreachable)
		m.status.reportUnreachable(ctx, err)
	}
}

// backoff jitters downwards, so that it keeps to maxBackoff.
func backoff(failures int) time.Duration {
	longest := min(time.Second/2<<min(failures, 8), maxBackoff)
	return longest - rand.N(longest/5)
}

func (m *member) clusterOptions() cluster.Options {
	options := targets.ClusterOptions(m.fleet.config.Cluster)
	options.Namespace = m.good.Namespace
	return options
}

func (m *member) build(connection *rest.Config) (*target.Target, error) {
	settings := m.settings(m.good)
	if m.rootCA != nil {
		settings.RootCA = m.rootCA
	}
	return target.New(target.Config{
		Connection: connection, Origin: "the kubeconfig", Cluster: m.clusterOptions(), ResyncPeriod: m.fleet.config.ResyncPeriod,
		Controllers: m.fleet.config.Controllers(settings), Histograms: m.fleet.registry,
	})
}

// check looks after a running target, and returns the time until the next step.
func (m *member) check(ctx context.Context) time.Duration {
	m.updateCredentials(ctx)
	if names, cause := m.running.unready(); cause != nil {
		m.checkUnready(ctx, names, cause)
		return unreadyCheckPeriod
	}
	m.running.unreadySince, m.failures = time.Time{}, 0
	m.status.enter(ctx, stateServing)
	// All members wake together, which costs far less than one by one.
	return time.Until(time.Now().Truncate(checkPeriod).Add(checkPeriod))
}

// checkUnready stops a target whose server is away, since its informers would ask several times a second.
func (m *member) checkUnready(ctx context.Context, names []string, cause error) {
	r, now := m.running, time.Now()
	if r.unreadySince.IsZero() {
		r.unreadySince, r.nextProbe = now, now
		m.status.enter(ctx, stateUnready)
	}
	if now.Before(r.nextProbe) {
		return
	}
	if err := m.probe(ctx); err != nil {
		m.noteFailure(ctx, err)
		return
	}
	m.failures, r.nextProbe = 0, now.Add(unreadyProbePeriod)
	if now.Sub(r.unreadySince) >= unreadyGrace {
		m.status.enter(ctx, stateUnready)
		m.status.reportUnready(ctx, strings.Join(names, ", "), cause)
	}
}

func (m *member) updateCredentials(ctx context.Context) {
	r := m.running
	if (m.accepted == m.good.Connection && r.failedUpdates == 0) || time.Now().Before(r.nextUpdate) {
		return
	}
	err := r.target.UpdateCredentials(ctx, m.good.Connection)
	if err == nil {
		r.failedUpdates = 0
		m.accept(ctx, m.good.Connection)
		return
	}
	r.failedUpdates++
	r.nextUpdate = time.Now().Add(backoff(r.failedUpdates))
	if ctx.Err() != nil || (errors.Is(err, files.ErrUndecided) && r.failedUpdates < quietRetries) {
		return
	}
	if !m.status.has(credentials) {
		klog.FromContext(ctx).Error(err, "Cannot take up the changed credentials, and will keep trying")
	}
	m.status.refuse(ctx, credentials, errCredentialsRejected, true)
}

func (m *member) stopTarget() {
	if m.running != nil {
		m.status.showMetrics(nil)
		m.running.stop()
		m.running = nil
	}
}
