// Package tokencleaner deletes expired bootstrap tokens.
package tokencleaner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// Name is the controller's full name.
const Name = "token-cleaner-controller"

// Config configures the token cleaner.
type Config struct {
	// Namespace holds the tokens. The API server reads them from kube-system.
	Namespace string
	// Workers is how many tokens are handled at once.
	Workers int
	// ResyncPeriod, when positive, replaces Env.ResyncPeriod.
	ResyncPeriod time.Duration
	// GracePeriod is how long a token is kept after it has expired.
	GracePeriod time.Duration
	// MalformedGracePeriod is how long a token with an unreadable expiration
	// is kept after it has been reported.
	MalformedGracePeriod time.Duration
}

type cleaner struct {
	config    Config
	cluster   *cluster.Cluster
	secrets   corev1client.SecretInterface
	tokens    *cluster.Informer[token]
	deletions *prometheus.CounterVec
}

// cleanerState is what the cleaner knows in one term of leadership.
type cleanerState struct {
	problems *events.Reporter
	records  loop.SyncMap[cache.ObjectName, record]
}

// record is what the last sync found out about one token.
type record struct {
	uid   types.UID
	state bootstraptoken.State
	// reportedAt is when a malformed token's grace period began.
	reportedAt time.Time
}

// New returns the token cleaner.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	if config.Namespace == "" || config.GracePeriod < 0 || config.MalformedGracePeriod < 0 {
		return nil, errors.New("tokencleaner.Config needs a Namespace, and grace periods of zero or more")
	}
	client, err := corev1client.NewForConfig(env.Cluster.Config(Name))
	if err != nil {
		return nil, err
	}
	tokens, err := cluster.Watch(env.Cluster, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("secrets"),
		Namespace:     config.Namespace,
		FieldSelector: bootstraptoken.Selector,
	}, summarize)
	if err != nil {
		return nil, err
	}
	c := &cleaner{config: config, cluster: env.Cluster, secrets: client.Secrets(config.Namespace), tokens: tokens}

	env.ResyncPeriod = cmp.Or(config.ResyncPeriod, env.ResyncPeriod)
	controller := loop.NewController(env, func(problems *events.Reporter) *cleanerState {
		return &cleanerState{problems: problems}
	})
	workers, err := loop.New(controller, loop.Config[cleanerState, cache.ObjectName]{
		Name:      Name,
		Workers:   config.Workers,
		Informers: []loop.Informer{tokens},
		Keys:      tokens.Names,
		About: func(name cache.ObjectName) corev1.ObjectReference {
			t, _ := tokens.Peek(name)
			return events.AboutSecret(name, t.uid)
		},
		LogKey: "secret",
		Sync:   c.sync,
	})
	if err != nil {
		return nil, err
	}
	tokens.OnChange(workers.Add)
	env.Cluster.OnClockJump(workers.AddAll)
	return controller, c.register(controller, env.Metrics)
}

func (c *cleaner) register(controller *loop.Controller[cleanerState], metrics prometheus.Registerer) error {
	c.deletions = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "credkeeper_bootstrap_token_deletions_total",
		Help: "Bootstrap tokens deleted, by reason.",
	}, []string{"reason"})
	for _, why := range []reason{expired, expiredAtCreation, malformed} {
		c.deletions.WithLabelValues(string(why))
	}
	return errors.Join(metrics.Register(c.deletions), loop.StateGauge(controller,
		prometheus.GaugeOpts{
			Name: "credkeeper_bootstrap_tokens",
			Help: "Bootstrap tokens by state, as the leader sees them.",
		},
		func(state *cleanerState, label bootstraptoken.State) int {
			return state.records.Count(func(r record) bool { return r.state == label })
		},
		bootstraptoken.Live, bootstraptoken.NeverExpiring, bootstraptoken.Malformed))
}

func (c *cleaner) sync(ctx context.Context, state *cleanerState, name cache.ObjectName) (loop.Result, error) {
	t, _, err := c.tokens.Get(ctx, name)
	if err != nil {
		return loop.Result{}, err
	}
	r := state.observe(name, t)
	if t.State == "" || t.State == bootstraptoken.NeverExpiring {
		return loop.Result{}, nil
	}

	now, err := c.cluster.Now(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	if t.State == bootstraptoken.Malformed {
		// The grace period gives someone time to read the Event, so it starts only once the Event exists.
		if !state.problems.Report(ctx, malformedKey(name), c.malformedProblem(name, t)) {
			return loop.Result{}, errors.New("the token's malformed expiration could not be reported")
		}
		if r.reportedAt.IsZero() {
			r.reportedAt = now
			state.records.Set(name, r)
		}
	}
	why, remaining := decide(t, c.config, r.reportedAt, now)
	if why == "" {
		state.problems.Resolve(refusedKey(name))
		return loop.Result{RequeueAfter: nextLook(remaining)}, nil
	}
	return loop.Result{}, c.delete(ctx, state, name, t, why)
}

// observe returns a token's record, which starts afresh when the token is replaced or changes its state.
func (state *cleanerState) observe(name cache.ObjectName, t token) record {
	if known := state.records.Get(name); known.uid == t.uid && known.state == t.State {
		return known
	}
	state.problems.Resolve(malformedKey(name))
	state.problems.Resolve(refusedKey(name))
	r := record{uid: t.uid, state: t.State}
	if t.State == "" {
		state.records.Delete(name)
	} else {
		state.records.Set(name, r)
	}
	return r
}

func (c *cleaner) delete(ctx context.Context, state *cleanerState, name cache.ObjectName, t token, why reason) error {
	err := loop.Classify(c.secrets.Delete(ctx, name.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &t.uid, ResourceVersion: &t.version},
	}))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // The token has changed, and the watch will tell how.
	}
	if loop.IsRefused(err) {
		state.problems.Report(ctx, refusedKey(name), events.Problem{
			About:   events.AboutSecret(name, t.uid),
			Reason:  "DeleteRefused",
			Message: "Cannot delete this unusable token, because the request was refused",
			Cause:   err,
		})
	}
	if err != nil {
		return fmt.Errorf("deleting the token: %w", err)
	}

	klog.FromContext(ctx).Info("Deleted bootstrap token", "reason", why)
	c.deletions.WithLabelValues(string(why)).Inc()
	if why == expiredAtCreation {
		state.problems.Notify(ctx, events.Problem{
			About: events.AboutSecret(name, t.uid), Reason: "ExpiredAtCreation",
			Message: "Deleted a token that had already expired when it was created. " +
				"Check the clock and the time zone of the machine that issued it.",
		})
	}
	return nil
}

func (c *cleaner) malformedProblem(name cache.ObjectName, t token) events.Problem {
	message := fmt.Sprintf("The API server rejects this token, because its expiration %s. "+
		"Write it in RFC 3339 form, such as 2030-01-31T10:00:00Z, or the token is deleted after %v.",
		t.Flaw, c.config.MalformedGracePeriod)
	return events.Problem{About: events.AboutSecret(name, t.uid), Reason: "MalformedExpiration", Message: message}
}

func malformedKey(name cache.ObjectName) string { return "malformed/" + name.Name }
func refusedKey(name cache.ObjectName) string   { return "refused/" + name.Name }
