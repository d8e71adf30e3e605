package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// member follows one Secret in a goroutine of its own, so that its target's trouble delays no other.
type member struct {
	fleet    *Fleet
	name     cache.ObjectName
	uid      types.UID
	starting *semaphore.Weighted
	status   *status
	// stop returns once the target has stopped.
	stop func()

	mu     sync.Mutex
	newest targets.Spec
	// outdate ends the context of the version that is being followed.
	outdate context.CancelFunc

	// The rest belongs to the goroutine. good is the last version that was not refused.
	good targets.Spec
	// accepted is the last connection that good's server has accepted, or nil.
	accepted *rest.Config
	// rootCA is nil while good has no bundle.
	rootCA *rootCASource
	// running is nil while the target is stopped.
	running *running
	// failures counts the probes that have failed in a row.
	failures int
}

// rootCASource is the last good bundle of a Secret.
type rootCASource struct{ bundle.Latest }

// Ready returns nil, since the fleet's own readiness covers the watch on the Secret.
func (*rootCASource) Ready() error { return nil }

func startMember(ctx context.Context, t *term, name cache.ObjectName, uid types.UID, spec targets.Spec) *member {
	m := &member{
		fleet: t.fleet, name: name, uid: uid, starting: t.starting, newest: spec, outdate: func() {},
		status: newStatus(events.AboutSecret(name, uid), t.problems),
	}
	ctx, cancel := context.WithCancel(ctx)
	var goroutine sync.WaitGroup
	goroutine.Go(func() { m.run(ctx) })
	m.stop = func() {
		cancel()
		goroutine.Wait()
	}
	return m
}

func (m *member) update(spec targets.Spec) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if spec.Digest != m.newest.Digest {
		m.newest = spec
		m.outdate()
	}
}

func (m *member) pause() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.newest.Paused {
		m.newest.Paused, m.newest.Digest = true, [sha256.Size]byte{}
		m.outdate()
	}
}

// next returns the newest version, and a context that ends when there is a newer one.
func (m *member) next(ctx context.Context) (targets.Spec, context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ctx, m.outdate = context.WithCancel(ctx)
	return m.newest, ctx
}

func (m *member) run(ctx context.Context) {
	defer m.status.resolveAll()
	defer m.stopTarget()
	for ctx.Err() == nil {
		spec, current := m.next(ctx)
		if spec.Paused {
			m.stopTarget()
		}
		m.apply(ctx, spec)
		switch {
		case spec.Paused:
			m.status.enter(ctx, statePaused)
		case m.good.Connection == nil:
			m.status.enter(ctx, stateRefused)
		default:
			m.supervise(ctx, current)
		}
		<-current.Done()
	}
}

// apply takes what is good of a version, and stops a target that must be built again for it.
func (m *member) apply(ctx context.Context, spec targets.Spec) {
	spec.Namespace = cmp.Or(spec.Namespace, m.fleet.config.Cluster.Namespace)
	if spec.Refusal == nil && len(m.fleet.config.Controllers(m.settings(spec))) == 0 {
		spec.Refusal = fmt.Errorf("none of --controllers can act within its annotations: remove %s", targets.NamespaceAnnotation)
	}
	// The bundle of a version whose kubeconfig is refused may be meant for another cluster.
	if spec.Refusal != nil {
		m.status.refuse(ctx, wholeSecret, spec.Refusal, m.good.Connection != nil)
		return
	}
	m.status.resolve(wholeSecret)

	sameServer := m.good.Connection != nil && kubeconfig.SameServer(spec.Connection, m.good.Connection)
	if !sameServer || !reflect.DeepEqual(m.settings(spec), m.settings(m.good)) || spec.HasRootCA() != m.good.HasRootCA() {
		m.stopTarget()
	}
	if !sameServer {
		m.accepted, m.rootCA = nil, nil
		m.status.resolve(connectivity)
	}
	if m.accepted != nil && kubeconfig.SameCredentials(spec.Connection, m.accepted) {
		spec.Connection = m.accepted
	}
	if !spec.HasRootCA() {
		m.rootCA = nil
	} else if m.rootCA == nil {
		m.rootCA = &rootCASource{}
	}
	if m.good, m.failures = spec, 0; m.accepted == nil || m.accepted == spec.Connection {
		m.takeEffect(ctx)
	}
}

// settings lacks the RootCA.
func (m *member) settings(spec targets.Spec) Settings {
	return Settings{Name: m.name.String(), Namespace: spec.Namespace, AccountNamespaces: spec.AccountNamespaces}
}

// takeEffect is for once good's credentials are in use. Until then, its bundle too may be meant for another cluster.
func (m *member) takeEffect(ctx context.Context) {
	m.status.useCredential(m.good.Connection)
	m.status.resolve(credentials)
	if refusal := m.good.RootCARefusal; refusal != nil {
		last, _, _ := m.rootCA.Current()
		m.rootCA.Refuse(refusal)
		m.status.refuse(ctx, rootCABundle, refusal, last != "")
		return
	}
	if m.good.RootCA != nil {
		m.rootCA.Set(m.good.RootCA)
	}
	m.status.resolve(rootCABundle)
}

// supervise keeps the target running until current ends. The target itself lives by ctx.
func (m *member) supervise(ctx, current context.Context) {
	if m.running != nil {
		m.running.nextUpdate = time.Time{}
	} else if m.status.state() != stateUnreachable {
		m.status.enter(ctx, stateStarting)
	}
	for current.Err() == nil {
		if m.running == nil {
			sleep(current, m.start(ctx, current))
		} else {
			sleep(current, m.check(current))
		}
	}
}

func (m *member) accept(ctx context.Context, connection *rest.Config) {
	if m.accepted != nil && m.accepted != connection {
		klog.FromContext(ctx).Info("Took up changed credentials")
	}
	if m.accepted = connection; connection == m.good.Connection {
		m.takeEffect(ctx)
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
