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
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/controllers/internal/refusal"
	"github.com/credkeeper/credkeeper/controllers/internal/tally"
	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
)

// Name is the controller's full name.
const Name = "token-cleaner-controller"

// Config configures the token cleaner.
type Config struct {
	// Namespace holds the tokens. The API server reads them from kube-system.
	Namespace string
	// Workers is how many tokens are handled at once.
	Workers int
	// ResyncPeriod, when positive, replaces the Env's.
	ResyncPeriod time.Duration
	// GracePeriod is how long a token is kept after it has expired.
	GracePeriod time.Duration
	// MalformedGracePeriod is how long a token with an unreadable expiration
	// is kept after it has been reported.
	MalformedGracePeriod time.Duration
}

type cleaner struct {
	config  Config
	cluster *cluster.Cluster
	secrets corev1client.SecretInterface
	tokens  *cluster.Informer[token]

	flaws     loop.Memory[cache.ObjectName, flaw]
	refused   loop.Memory[cache.ObjectName, bool]
	states    *tally.Tally[cache.ObjectName, bootstraptoken.State]
	deletions *prometheus.CounterVec
}

// flaw is a malformed token that has been reported.
type flaw struct {
	uid   types.UID
	since time.Time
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
	if err := c.register(env.Metrics); err != nil {
		return nil, err
	}

	env.ResyncPeriod = cmp.Or(config.ResyncPeriod, env.ResyncPeriod)
	workers, err := loop.New(env, loop.Config[cache.ObjectName]{
		Name:      Name,
		Workers:   config.Workers,
		Informers: []loop.Informer{tokens},
		Keys:      tokens.Names,
		Sync:      c.sync,
		Reset:     func() { c.flaws.Clear(); c.refused.Clear(); c.states.Clear() },
	})
	if err != nil {
		return nil, err
	}
	tokens.OnChange(workers.Add)
	env.Cluster.OnClockJump(workers.AddAll)
	return workers, nil
}

func (c *cleaner) register(metrics prometheus.Registerer) error {
	c.states = tally.New[cache.ObjectName]("credkeeper_bootstrap_tokens", "Bootstrap tokens by state, as the leader sees them.",
		bootstraptoken.Live, bootstraptoken.NeverExpiring, bootstraptoken.Malformed)
	c.deletions = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "credkeeper_bootstrap_token_deletions_total",
		Help: "Bootstrap tokens deleted, by reason.",
	}, []string{"reason"})
	for _, why := range []reason{expired, expiredAtCreation, malformed} {
		c.deletions.WithLabelValues(string(why))
	}
	return errors.Join(metrics.Register(c.states), metrics.Register(c.deletions))
}

func (c *cleaner) sync(ctx context.Context, name cache.ObjectName) (time.Duration, error) {
	t, _, err := c.tokens.Get(ctx, name)
	if err != nil {
		return 0, err
	}
	c.states.Set(name, t.State)
	if t.State != bootstraptoken.Malformed {
		c.flaws.Forget(name)
	}
	if t.State == "" || t.State == bootstraptoken.NeverExpiring {
		c.refused.Forget(name)
		return 0, nil
	}

	now, err := c.cluster.Now(ctx)
	if err != nil {
		return 0, err
	}
	if t.State == bootstraptoken.Malformed && c.flaws.Get(name).uid != t.uid {
		// The grace period is for reading the Event, so it starts once there is one.
		if !c.warn(ctx, name, t, "MalformedExpiration", fmt.Sprintf(
			"The API server rejects this token, because its expiration %s. Write it in RFC 3339 form, such as 2030-01-31T10:00:00Z, or the token is deleted after %v.",
			t.Flaw, c.config.MalformedGracePeriod)) {
			return 0, errors.New("the token's malformed expiration could not be reported")
		}
		c.flaws.Set(name, flaw{uid: t.uid, since: now})
	}
	why, remaining := decide(t, c.config, c.flaws.Get(name).since, now)
	if why == "" {
		return nextLook(remaining), nil
	}
	return 0, c.delete(ctx, name, t, why)
}

func (c *cleaner) delete(ctx context.Context, name cache.ObjectName, t token, why reason) error {
	err := c.secrets.Delete(ctx, name.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &t.uid, ResourceVersion: &t.version},
	})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // the token has changed, and the watch will tell how
	}
	if refusal.Is(err) && c.refused.Set(name, true) {
		c.warn(ctx, name, t, "DeleteRefused", fmt.Sprintf("Cannot delete this unusable token until that is allowed: %v", err))
	}
	if err != nil {
		return fmt.Errorf("deleting the token: %w", err)
	}

	klog.FromContext(ctx).Info("Deleted bootstrap token", "secret", name, "reason", why)
	c.deletions.WithLabelValues(string(why)).Inc()
	if why == expiredAtCreation {
		c.warn(ctx, name, t, "ExpiredAtCreation",
			"Deleted a token that had already expired when it was created. Check the clock and the time zone of the machine that issued it.")
	}
	return nil
}

func (c *cleaner) warn(ctx context.Context, name cache.ObjectName, t token, reason, message string) bool {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: name.Namespace, Name: name.Name, UID: t.uid}
	return c.cluster.Warn(ctx, about, reason, message)
}
