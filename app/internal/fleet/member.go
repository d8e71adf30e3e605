package fleet

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// listingPoll is how often a starting member looks whether its first lists have arrived.
const listingPoll = 50 * time.Millisecond

// member follows one Secret in a goroutine of its own, so that its target's trouble delays no other target.
// It asks next what to do, does that, and hands the outcome back to next.
type member struct {
	roster  *roster
	name    cache.ObjectName
	uid     types.UID
	secret  mailbox
	summary atomic.Pointer[memberSummary]
	// stop returns once the target has stopped.
	stop func()

	// The rest belongs to the goroutine.
	state memberState
	// reported are the problems that have their Events.
	reported problems
	// instance is nil while state.instance is noInstance.
	instance *instance
	// hasTurn is set while the member counts among the targets that are starting.
	hasTurn bool
	// unreadyCause is why controllers could not work at the last checkReadiness. It is for the log alone.
	unreadyCause error
}

// memberSummary is what a scrape reads of a member.
type memberSummary struct {
	phase            phase
	wasServed        bool
	refused          bool
	onlyInMemory     bool
	lockedOut        bool
	credentialIssued time.Time
	credentialExpiry time.Time
	// controllers, and metrics with their series, are nil unless the target's controllers run.
	controllers []target.Check
	metrics     prometheus.Collector
}

func startMember(r *roster, name cache.ObjectName, uid types.UID, spec targets.Spec) *member {
	m := &member{roster: r, name: name, uid: uid, state: memberState{phase: phaseStarting}}
	m.secret.newest = spec
	m.publishSummary()
	ctx, cancel := context.WithCancel(r.term)
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("target", name.String()))
	var goroutine sync.WaitGroup
	goroutine.Go(func() { m.run(ctx) })
	m.stop = func() {
		cancel()
		goroutine.Wait()
	}
	return m
}

func (m *member) run(ctx context.Context) {
	for ctx.Err() == nil {
		spec, untilEdited := m.secret.take(ctx)
		todo := m.advance(ctx, observation{action: awaitEdit, spec: spec})
		for untilEdited.Err() == nil && todo.action != awaitEdit {
			o := m.perform(ctx, untilEdited, todo)
			o.interrupted = untilEdited.Err() != nil
			todo = m.advance(ctx, o)
		}
		m.endTurn() // An edit may have come between start and awaitLists.
		<-untilEdited.Done()
	}
	m.stopInstance()
	m.reportProblems(ctx, problems{})
}

// perform carries out one step. The instance lives by ctx, and any waiting ends with untilEdited.
func (m *member) perform(ctx, untilEdited context.Context, todo step) observation {
	o := observation{action: todo.action}
	switch todo.action {
	case connect:
		o.err = m.connect(untilEdited, m.state.valid.Connection)
	case connectAsBefore:
		o.err = m.connect(untilEdited, m.state.accepted)
	case connectWithFormerToken:
		o.err = m.connect(untilEdited, m.state.formerConnection())
	case start:
		o.err = m.start(ctx, untilEdited)
	case awaitLists:
		m.awaitLists(untilEdited)
	case stop:
		m.stopInstance()
	case updateCredentials:
		o.err = m.instance.UpdateCredentials(untilEdited, m.state.valid.Connection)
	case checkReadiness:
		o.unready, m.unreadyCause = m.instance.unready()
	case probe:
		o.err = m.roster.fleet.probe(untilEdited, m.state.valid, m.state.accepted)
	case awaitTrouble:
		select {
		case <-untilEdited.Done():
		case <-time.After(todo.duration):
		case <-m.instance.troubled:
			o.troubled = true
		}
	case sleep:
		select {
		case <-untilEdited.Done():
		case <-time.After(todo.duration):
		}
	}
	return o
}

func (m *member) connect(ctx context.Context, via *rest.Config) (err error) {
	m.instance, err = m.roster.fleet.connect(ctx, m.name.String(), m.state, via)
	return err
}

// start waits for a turn, and runs the instance. The turn lasts until endTurn.
func (m *member) start(ctx, untilEdited context.Context) error {
	if err := m.roster.turns.Acquire(untilEdited, 1); err != nil {
		return err
	}
	m.hasTurn = true
	m.instance.run(ctx)
	return nil
}

// awaitLists ends the turn once the first lists have arrived, or after maxTurn.
func (m *member) awaitLists(ctx context.Context) {
	defer m.endTurn()
	hasListed := func(context.Context) (bool, error) { return !m.instance.isListing(), nil }
	// An error only means that the turn is over. The instance runs either way.
	_ = wait.PollUntilContextTimeout(ctx, listingPoll, m.roster.fleet.maxTurn, true, hasListed)
}

func (m *member) endTurn() {
	if m.hasTurn {
		m.hasTurn = false
		m.roster.turns.Release(1)
	}
}

func (m *member) stopInstance() {
	if m.instance != nil {
		m.instance.stop()
		m.instance = nil
	}
}

// advance has next decide on an observation, and shows the new state to the publisher, the metrics and the user.
func (m *member) advance(ctx context.Context, o observation) (todo step) {
	o.now = time.Now()
	o.jitter = rand.Float64()
	before := m.state
	m.state, todo = next(before, o)

	// An obsolete instance may be connected to another cluster than the bundle is for.
	isCurrent := m.state.instance == instanceBuilt || m.state.instance == instanceRunning
	if isCurrent && m.state.inEffect != before.inEffect {
		m.instance.offerRootCA(m.state.inEffect)
	}
	m.publishSummary()
	m.logTransition(klog.FromContext(ctx), before, o)
	// Recording an Event can take seconds, for which an obsolete instance must not go on writing.
	if todo.action != stop {
		m.reportProblems(ctx, m.state.problems)
	}
	return todo
}

func (m *member) publishSummary() {
	summary := &memberSummary{
		phase:            m.state.phase,
		wasServed:        m.state.wasServed,
		refused:          m.state.problems.anyRefused(),
		onlyInMemory:     m.state.isOnlyInMemory(),
		lockedOut:        m.state.lockedOut,
		credentialIssued: m.state.inEffect.credentialIssued,
		credentialExpiry: m.state.inEffect.credentialExpiry,
	}
	if m.state.instance == instanceRunning {
		summary.controllers = m.instance.Status()
		summary.metrics = m.instance.Collector()
	}
	m.summary.Store(summary)
}

// logTransition also logs the causes that an Event at home must not quote.
func (m *member) logTransition(logger klog.Logger, before memberState, o observation) {
	isNew := func(about topic) bool {
		return before.problems[about] == (problem{}) && m.state.problems[about] != (problem{})
	}
	if before.untried && !m.state.untried && o.action != awaitEdit {
		logger.Info("Took up changed credentials")
	}
	if m.state.phase != before.phase {
		logger.Info("The target is "+string(m.state.phase), "was", before.phase)
	}
	if isNew(aboutCredentials) {
		logger.Error(o.err, "Cannot take up the changed credentials, and will keep trying")
	}
	if isNew(aboutReadiness) {
		logger.Error(m.unreadyCause, "The target answers, and is not ready")
	}
}

func (m *member) reportProblems(ctx context.Context, current problems) {
	reportChanges(ctx, m.roster.problems, events.AboutSecret(m.name, m.uid), m.reported, current)
	m.reported = current
}
