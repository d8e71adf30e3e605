// Package tokenrequestor fills labelled Secrets with short-lived
// service-account tokens, and keeps those fresh.
package tokenrequestor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/internal/events"
)

// Name is the controller's full name.
const Name = "token-requestor-controller"

// Config configures the requestor.
type Config struct {
	// Namespaces are the only ones served. Whoever can create and read a Secret
	// in one of them can get a token of any of its ServiceAccounts.
	Namespaces []string
	// MaxTTL is the longest lifetime that a Secret may ask for.
	MaxTTL time.Duration
	// Audiences are those that a Secret may ask for, beside the API server's own.
	Audiences []string
	// Workers is how many Secrets are handled at once.
	Workers int
}

type requestor struct {
	config   Config
	cluster  *cluster.Cluster
	clock    clock.PassiveClock
	client   corev1client.CoreV1Interface
	secrets  map[string]*cluster.Informer[secret]
	accounts map[string]*cluster.Informer[types.UID]
	renewals *prometheus.CounterVec
}

// term is what the requestor knows in one term of leadership.
type term struct {
	problems *events.Reporter
	statuses loop.SyncMap[cache.ObjectName, status]
}

// status is how one Secret stood at its last sync.
type status struct {
	state     state
	expiresAt time.Time
	// issues limits how often the Secret gets a token. It is nil before the first.
	issues *rate.Limiter
	// mutated is set if admission changed the last write, which has then been reported.
	mutated bool
}

// state is how a Secret stands.
type state string

const (
	fresh   state = "fresh"
	failing state = "failing"
	invalid state = "invalid"
)

// New returns the requestor.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	if len(config.Namespaces) == 0 || slices.Contains(config.Namespaces, "") || config.MaxTTL < MinTTL {
		return nil, fmt.Errorf("tokenrequestor.Config needs Namespaces, and a MaxTTL of %v or more", MinTTL)
	}
	client, err := corev1client.NewForConfig(env.Cluster.Config(Name))
	if err != nil {
		return nil, err
	}
	r := &requestor{
		config: config, cluster: env.Cluster, clock: env.Clock, client: client,
		secrets: map[string]*cluster.Informer[secret]{}, accounts: map[string]*cluster.Informer[types.UID]{},
	}
	informers, err := r.watch()
	if err != nil {
		return nil, err
	}
	controller := loop.NewController(env, func(problems *events.Reporter) *term { return &term{problems: problems} })
	workers, err := loop.New(controller, loop.Config[term, cache.ObjectName]{
		Name:      Name,
		Workers:   config.Workers,
		Informers: informers,
		Keys:      r.names,
		LogKey:    "secret",
		Sync:      r.sync,
	})
	if err != nil {
		return nil, err
	}
	for namespace, secrets := range r.secrets {
		secrets.OnChange(workers.Add)
		r.accounts[namespace].OnChange(func(cache.ObjectName) {
			for _, name := range secrets.Names() {
				workers.Add(name)
			}
		})
	}
	env.Cluster.OnClockJump(workers.AddAll)
	return controller, r.register(controller, env.Metrics)
}

// watch looks at each namespace apart, which needs no cluster-wide permission.
// One that cannot be read must not stop renewals in the others.
func (r *requestor) watch() (informers []loop.Informer, err error) {
	for namespace := range sets.New(r.config.Namespaces...) {
		scope := cluster.Scope{Resource: corev1.SchemeGroupVersion.WithResource("serviceaccounts"), Namespace: namespace}
		if r.accounts[namespace], err = cluster.Watch(r.cluster, scope, (*metav1.PartialObjectMetadata).GetUID); err != nil {
			return nil, err
		}
		scope.Resource.Resource, scope.LabelSelector = "secrets", requestLabel+"=true"
		if r.secrets[namespace], err = cluster.Watch(r.cluster, scope, summarize); err != nil {
			return nil, err
		}
		informers = append(informers, loop.Optional(r.accounts[namespace]), loop.Optional(r.secrets[namespace]))
	}
	return informers, nil
}

func (r *requestor) names() (names []cache.ObjectName) {
	for _, secrets := range r.secrets {
		names = append(names, secrets.Names()...)
	}
	return names
}

func (r *requestor) register(controller *loop.Controller[term], metrics prometheus.Registerer) error {
	r.renewals = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "credkeeper_token_requestor_renewals_total",
		Help: "Tries to put a new token in a Secret, by result.",
	}, []string{"result"})
	r.renewals.WithLabelValues("success")
	r.renewals.WithLabelValues("error")
	return errors.Join(
		metrics.Register(r.renewals),
		loop.StateGauge(controller, prometheus.GaugeOpts{
			Name: "credkeeper_token_requestor_secrets",
			Help: "Secrets that ask for a token, by state.",
		}, (*term).count, fresh, failing, invalid),
		controller.Gauge(prometheus.GaugeOpts{
			Name: "credkeeper_token_requestor_nearest_expiry_timestamp_seconds",
			Help: "When the first of the issued tokens expires; 0 if there is none, and on a standby.",
		}, (*term).nearestExpiry),
	)
}

func (term *term) count(state state) int {
	return term.statuses.Count(func(s status) bool { return s.state == state })
}

func (term *term) nearestExpiry() float64 {
	var nearest int64
	for _, s := range term.statuses.All() {
		if expiry := s.expiresAt.Unix(); expiry > 0 && (nearest == 0 || expiry < nearest) {
			nearest = expiry
		}
	}
	return float64(nearest)
}
