package kubeconfigissuer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// RequestsName is the name of the issuer's part at home.
const RequestsName = "kubeconfig-requests"

const (
	// overdueAfter leaves a minute of the shortest token's life for the Event.
	overdueAfter = 30 * time.Second
	// unfilledAfter allows for many requests that come at once.
	unfilledAfter = time.Minute
)

// RequestsConfig configures the issuer's part at home.
type RequestsConfig struct {
	// Namespaces are the only ones served, or the one item "*".
	Namespaces []string
	// MaxTTL is the longest lifetime that a Secret may ask for.
	MaxTTL time.Duration
	// Owns is set for a fleet. It tells whether a target is this process's, whether or not it exists.
	Owns func(target cache.ObjectName) bool
}

// Requests are the Secrets at home that ask for a kubeconfig, which the issuers of all targets share.
//
// As a Controller it writes only Events, and should run on every replica: a
// target that is away may also hold the Lease, and its requests must be reported.
type Requests struct {
	controllers.Controller
	config  RequestsConfig
	home    controllers.Env
	caches  loop.Caches[request]
	system  *cluster.Informer[types.UID]
	renewer renewal.Renewer
	checks  *loop.Loop[watchdog, cache.ObjectName]
	// running has the issuers that are in a term, by their target.
	running loop.SyncMap[string, *issuer]
	// anchors has, by request, those to look at again when it next changes.
	anchors loop.SyncMap[cache.ObjectName, []anchorInTarget]
	// confirmations has a rate limit of its own, so that no revocation waits for a backlog of renewals.
	confirmations corev1client.SecretsGetter
}

type anchorInTarget struct {
	target string
	name   cache.ObjectName
}

// watchdog is what Requests knows while it runs. It has one worker.
type watchdog struct {
	problems *events.Reporter
	dueSince map[cache.ObjectName]time.Time
}

// NewRequests takes the Env of the home cluster, which must have its cache on.
func NewRequests(home controllers.Env, config RequestsConfig) (*Requests, error) {
	if err := home.Validate(); err != nil {
		return nil, err
	}
	if len(config.Namespaces) == 0 || slices.Contains(config.Namespaces, "") || config.MaxTTL < renewal.MinTTL {
		return nil, fmt.Errorf("kubeconfigissuer.RequestsConfig needs Namespaces, and a MaxTTL of %v or more", renewal.MinTTL)
	}
	reader, readerErr := corev1client.NewForConfig(home.Cluster.Config(Name))
	writer, writerErr := corev1client.NewForConfig(home.Cluster.Config(Name))
	confirmations, err := corev1client.NewForConfig(home.Cluster.Config(Name))
	if err = errors.Join(readerErr, writerErr, err); err != nil {
		return nil, err
	}
	controller := loop.NewController(home, func(problems *events.Reporter) *watchdog {
		return &watchdog{problems: problems, dueSince: map[cache.ObjectName]time.Time{}}
	})
	r := &Requests{Controller: controller, config: config, home: home, confirmations: confirmations}
	if r.caches, err = loop.WatchEach(home.Cluster, config.Namespaces, cluster.Scope{Resource: resource("secrets"), LabelSelector: issued.RequestLabel}, config.summarize); err != nil {
		return nil, err
	}
	system := cluster.Scope{Resource: resource("namespaces"), FieldSelector: "metadata.name=" + metav1.NamespaceSystem}
	if r.system, err = cluster.Watch(home.Cluster, system, (*metav1.PartialObjectMetadata).GetUID); err != nil {
		return nil, err
	}
	r.checks, err = loop.New(controller, loop.Config[watchdog, cache.ObjectName]{
		Name: RequestsName, Workers: 1, Informers: append(r.caches.Informers(), loop.Optional(r.system)), Keys: r.caches.Names, LogKey: "secret", Sync: r.check,
	})
	if err != nil {
		return nil, err
	}
	r.caches.OnChange(r.changed)
	// All targets share these limits. Renewals wait for the read, so that none times out with its token in hand.
	r.renewer = renewal.Renewer{Reader: reader, Writer: writer, Clock: home.Clock, Wrote: func(s *corev1.Secret) {
		r.caches.Of(s.Namespace).RecordWrite(s)
		// The watch does not tell of our own write.
		r.wrote(cache.MetaObjectToName(s))
	}}
	r.renewer.Renewals, err = renewal.Register(controller, home.Metrics, "credkeeper_kubeconfig_issuer", r.standings)
	return r, err
}

// homeID tells this home's anchors from another's.
func (r *Requests) homeID() types.UID {
	uid, _ := r.system.Cached(cache.ObjectName{Name: metav1.NamespaceSystem})
	return uid
}

func (r *Requests) changed(name cache.ObjectName) {
	r.wrote(name)
	asked := r.caches.Cached(name)
	for _, i := range r.running.All() {
		if i.serves(asked) || i.controller.Term().Knows(name) {
			i.renewals.Add(name)
		}
	}
}

func (r *Requests) wrote(name cache.ObjectName) {
	r.checks.Add(name)
	for _, a := range r.anchors.Take(name) {
		if i := r.running.Get(a.target); i != nil {
			i.revocations.Add(a.name)
		}
	}
}

// follow returns a request, and has an anchor synced when that next changes.
func (r *Requests) follow(name cache.ObjectName, a anchorInTarget) request {
	if r.caches.Cached(name).UID == "" {
		return request{}
	}
	r.anchors.Update(name, func(anchors *[]anchorInTarget) {
		if !slices.Contains(*anchors, a) {
			*anchors = append(*anchors, a)
		}
	})
	return r.caches.Cached(name) // It may have changed before the anchor was noted.
}

// owns gives a request without a valid target to some one shard, which then reports it.
func (r *Requests) owns(name cache.ObjectName, asked request) bool {
	if target, valid := parseName(asked.target); valid {
		name = target
	}
	return asked.UID != "" && (r.config.Owns == nil || r.config.Owns(name))
}

func (r *Requests) standings(*watchdog) (all []renewal.Status) {
	for _, name := range r.caches.Names() {
		asked := r.caches.Cached(name)
		if !r.owns(name, asked) {
			continue
		}
		var term *renewal.Term
		if i := r.running.Get(asked.target); i != nil {
			term = i.controller.Term()
		}
		s := term.Standing(name, asked.Secret, r.home.Clock.Now())
		if asked.flaws != "" {
			s.State = renewal.Invalid
		}
		all = append(all, s)
	}
	return all
}

// check reports what takes no target to see.
func (r *Requests) check(ctx context.Context, w *watchdog, name cache.ObjectName) (loop.Result, error) {
	asked, now := r.caches.Cached(name), r.home.Clock.Now()
	report := func(reason, message string) {
		w.problems.Report(ctx, name.String(), events.Problem{About: events.AboutSecret(name, asked.UID), Reason: reason, Message: message})
	}
	switch owned, left := r.owns(name, asked), asked.RenewAt.Sub(now); {
	case owned && asked.flaws != "":
		delete(w.dueSince, name)
		report("TokenRequestInvalid", renewal.TokenStays+asked.flaws)
		return loop.Result{}, nil
	case !owned || left > 0:
		delete(w.dueSince, name)
		w.problems.Resolve(name.String())
		return loop.Result{RequeueAfter: left}, nil
	case w.dueSince[name].IsZero():
		w.dueSince[name] = now
		w.problems.Resolve(name.String())
	}
	grace, message := unfilledAfter, "No credential has been issued."
	if !asked.ExpiresAt.IsZero() {
		grace, message = overdueAfter, "The credential has not been renewed, and expires at "+asked.ExpiresAt.UTC().Format(time.RFC3339)+"."
	}
	if wait := w.dueSince[name].Add(grace).Sub(now); wait > 0 {
		return loop.Result{RequeueAfter: wait}, nil
	}
	report("KubeconfigOverdue", message+" Unless another Event says why, its target is away, paused or not known, or no replica leads.")
	return loop.Result{}, nil
}
