// Package kubeconfigissuer keeps self-renewing kubeconfigs for a target's accounts in Secrets at home.
//
// Requests watches those Secrets once. Each target has an issuer with three loops: one
// renews, one deletes the anchors of what is revoked, and one follows the target's CA.
package kubeconfigissuer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/quietlog"
)

// Name is the controller's full name.
const Name = "kubeconfig-issuer-controller"

// Config configures the issuer for one target.
type Config struct {
	Requests *Requests
	// Target is the name by which requests ask for this one of a fleet, and otherwise empty.
	Target string
	// AccountNamespaces are those whose accounts may be issued, or the one item "*".
	AccountNamespaces []string
	// Workers is how many requests are handled at once.
	Workers int
}

type issuer struct {
	config     Config
	requests   *Requests
	cluster    *cluster.Cluster
	client     corev1client.CoreV1Interface
	controller *loop.Controller[renewal.Term]
	log        quietlog.Repeats

	accounts loop.Caches[account]
	anchors  loop.Caches[anchor]
	// published is nil for a target that is confined to a namespace, whose copy a tenant may edit.
	published *cluster.Informer[*bundle.Bundle]
	// ca is nil until the first check against the server has ended.
	ca atomic.Pointer[chosenCA]

	renewals, revocations *loop.Loop[renewal.Term, cache.ObjectName]
	caChecks              *loop.Loop[renewal.Term, string]
}

func resource(name string) schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource(name)
}

// New returns the issuer for env's cluster. Its Events are recorded at home.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	if config.Requests == nil || len(config.AccountNamespaces) == 0 || slices.Contains(config.AccountNamespaces, "") {
		return nil, errors.New("kubeconfigissuer.Config needs Requests and AccountNamespaces")
	}
	client, err := corev1client.NewForConfig(env.Cluster.Config(Name))
	if err != nil {
		return nil, err
	}
	i := &issuer{config: config, requests: config.Requests, cluster: env.Cluster, client: client, controller: loop.NewController(env, renewal.NewTerm)}
	i.controller.RecordEventsIn(i.requests.home.Cluster)
	var accountsErr, anchorsErr error
	i.accounts, accountsErr = loop.WatchEach(env.Cluster, config.AccountNamespaces, cluster.Scope{Resource: resource("serviceaccounts")}, summarizeAccount)
	i.anchors, anchorsErr = loop.WatchEach(env.Cluster, config.AccountNamespaces, cluster.Scope{Resource: resource("secrets"), LabelSelector: issued.AnchorLabel}, summarizeAnchor)
	if err := errors.Join(accountsErr, anchorsErr, i.addRenewals(), i.addRevocations(), i.addCAChecks()); err != nil {
		return nil, err
	}
	i.accounts.OnChange(func(name cache.ObjectName) {
		for _, request := range i.controller.Term().SecretsOf(name) {
			i.renewals.Add(request)
		}
		i.recheckAnchorsOf(name)
	})
	i.anchors.OnChange(func(name cache.ObjectName) {
		i.revocations.Add(name)
		// A request gets a new anchor for one that was deleted, and an Event for one that was edited.
		if a := i.anchors.Cached(name); !i.anchors.Of(name.Namespace).Has(name) || (a.uid != "" && a.Anchor == issued.Anchor{}) {
			i.renewals.AddAll()
		}
	})
	env.Cluster.OnClockJump(i.renewals.AddAll)
	return i, nil
}

func (i *issuer) addRenewals() (err error) {
	cached := func(name cache.ObjectName) renewal.Secret { return i.requests.caches.Cached(name).Secret }
	i.renewals, err = renewal.NewLoop(i.controller, cached, loop.Config[renewal.Term, cache.ObjectName]{
		Name: Name, Workers: i.config.Workers, Keys: i.ownRequests, Sync: i.renew,
		Informers: slices.Concat([]loop.Informer{i.requests.system}, i.accounts.Informers(), i.anchors.Informers()),
	})
	return err
}

func (i *issuer) serves(r request) bool {
	return r.UID != "" && r.flaws == "" && r.target == i.config.Target
}

func (i *issuer) ownRequests() []cache.ObjectName {
	return slices.DeleteFunc(i.requests.caches.Names(), func(name cache.ObjectName) bool { return !i.serves(i.requests.caches.Cached(name)) })
}

// Run implements controllers.Controller.
func (i *issuer) Run(ctx context.Context) {
	i.ca.Store(nil)
	i.requests.running.Set(i.config.Target, i)
	defer i.requests.running.Delete(i.config.Target)
	i.controller.Run(ctx)
}

// Ready implements controllers.Controller.
func (i *issuer) Ready() error { return i.controller.Ready() }

// Alive implements controllers.Controller.
func (i *issuer) Alive() error { return i.controller.Alive() }

// targetError is a failure in the target without the target's own words, which may not go into an Event at home.
type targetError struct {
	action string
	cause  error
}

func (e targetError) Unwrap() error { return e.cause }

func (e targetError) Error() string {
	if status := apierrors.APIStatus(nil); errors.As(e.cause, &status) {
		return fmt.Sprintf("%s: the target answered with the status %d, and the log has its message", e.action, status.Status().Code)
	}
	return e.action + ": the request to the target failed, and the log says how"
}

// inTarget logs a failure of a request to the target, and returns it as a targetError.
func (i *issuer) inTarget(ctx context.Context, action string, err error) error {
	if err == nil {
		return nil
	}
	i.log.Error(klog.FromContext(ctx), action, err, "Failed "+action)
	return targetError{action, err}
}

// isGone is false for the 404 of a proxy in front of a server that is away.
func isGone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}
