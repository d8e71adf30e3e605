package kubeconfigissuer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
)

// RequestsName is the name of the issuer's part at home.
const RequestsName = "kubeconfig-requests"

// RequestsConfig configures the issuer's part at home.
type RequestsConfig struct {
	// Namespaces are the only ones served, or the one item "*".
	Namespaces []string
	// MaxTTL is the longest lifetime that a Secret may ask for.
	MaxTTL time.Duration
	// Owns is set for a fleet. It tells whether a target belongs to this process, whether or not the target exists.
	Owns func(target cache.ObjectName) bool
	// IsLockedOut may be nil. It tells whether a target rejects the credential by which it is reached. What has voided
	// that credential may have voided the issued tokens too, so the target's requests do not count as fresh.
	IsLockedOut func(target cache.ObjectName) bool
	// LacksIssuer may be nil. It tells whether a target is served without an issuer, so that waiting would not help.
	LacksIssuer func(target cache.ObjectName) bool
}

// Requests is the issuer's part at home, which the issuers of all targets share.
// A request is a Secret at home that asks for a kubeconfig.
//
// As a Controller it writes only Events, and should run on every replica: a
// target that is away may also hold the Lease, and its requests must still be reported.
type Requests struct {
	// Controller runs the watchdog.
	controllers.Controller
	// env is the home cluster.
	env controllers.Env

	cache    *requestCache
	router   *router
	watchdog *watchdog
	// renewer writes the requests.
	renewer renewal.Renewer
	// confirmations reads a request before its anchor is deleted, and puts back its label.
	confirmations corev1client.SecretsGetter
}

// NewRequests takes the Env of the home cluster, which must have its cache on.
func NewRequests(home controllers.Env, config RequestsConfig) (*Requests, error) {
	if err := home.Validate(); err != nil {
		return nil, err
	}
	if len(config.Namespaces) == 0 || slices.Contains(config.Namespaces, "") || config.MaxTTL < renewal.MinTTL {
		return nil, fmt.Errorf("kubeconfigissuer.RequestsConfig needs Namespaces, and a MaxTTL of %v or more",
			renewal.MinTTL)
	}
	r := &Requests{env: home}
	var err error
	if r.cache, err = newRequestCache(home.Cluster, config); err != nil {
		return nil, err
	}
	r.router = &router{cache: r.cache}
	if r.watchdog, err = newWatchdog(home, r.cache); err != nil {
		return nil, err
	}
	r.Controller = r.watchdog.controller
	if err := r.connect(); err != nil {
		return nil, err
	}
	r.cache.onChange(r.changed)
	return r, r.registerMetrics()
}

// connect makes three clients, each with a rate limit of its own that all targets share.
// A backlog of renewals thus queues at the read, so that none times out with its
// token in hand, and no revocation waits for that backlog.
func (r *Requests) connect() error {
	reader, readerErr := corev1client.NewForConfig(r.env.Cluster.Config(Name))
	writer, writerErr := corev1client.NewForConfig(r.env.Cluster.Config(Name))
	confirmations, confirmationsErr := corev1client.NewForConfig(r.env.Cluster.Config(Name))
	r.renewer = renewal.Renewer{Reader: reader, Writer: writer, Clock: r.env.Clock, OnWrite: r.written}
	r.renewer.DryRun = r.env.Cluster.DryRun()
	r.confirmations = confirmations
	return errors.Join(readerErr, writerErr, confirmationsErr)
}

// changed is told of each request that someone else has created, changed or deleted.
func (r *Requests) changed(name cache.ObjectName, affectedTargets []string) {
	r.watchdog.checks.Add(name)
	r.router.queueRequest(name, affectedTargets)
	r.router.queueAnchorsOf(name)
}

// written is told of our own writes, of which the watch says nothing.
func (r *Requests) written(secret *corev1.Secret) {
	name := cache.MetaObjectToName(secret)
	r.cache.recordWrite(secret)
	r.watchdog.checks.Add(name)
	r.router.queueAnchorsOf(name)
}
