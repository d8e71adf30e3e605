// Package kubeconfigissuer keeps self-renewing kubeconfigs for a target's accounts in Secrets at home.
//
// A Secret at home that asks for a kubeconfig is a request. Its tokens are bound to an anchor:
// an empty Secret in the target, whose deletion revokes them.
//
// At home, Requests (requests.go) joins a cache of the requests (cache.go), a router that queues
// each change with the right issuer (router.go), and a watchdog for late requests (watchdog.go).
// Each target has an issuer with three loops: one renews (renew.go), one deletes the
// anchors that are no longer needed (revoke.go), and one follows the target's CA (ca.go).
//
// The way of one renewal is:
//
//  1. issuer.syncRequest (renew.go) has prepareGrant check the account, its consent and the CA.
//  2. renewal.Renewer.RenewIfDue compares the grant with what the Secret holds.
//  3. If a token is due, grant.RequestToken (grant.go) creates the anchor if it is missing, and asks for the token.
//  4. The Renewer fills the Secret through grant.Put, has grant.Try use the token, and writes the Secret.
//  5. The loop queues the request for its next renewal.
package kubeconfigissuer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/quietlog"
)

// Name is the controller's full name.
const Name = "kubeconfig-issuer-controller"

// Config configures the issuer for one target.
type Config struct {
	// Requests is the part at home.
	Requests *Requests
	// Target is the name by which requests ask for this target of a fleet. It is empty without a fleet.
	Target string
	// AccountNamespaces are those whose accounts may be issued, or the one item "*".
	AccountNamespaces []string
	// CANamespace holds the kube-root-ca.crt that issued credentials follow. It defaults to kube-system.
	// Whoever can edit that ConfigMap can add a CA to every credential.
	CANamespace string
	// Workers is how many requests are handled at once.
	Workers int
}

// issuer serves the requests for one target.
type issuer struct {
	config     Config
	requests   *Requests
	cluster    *cluster.Cluster
	client     corev1client.CoreV1Interface
	controller *loop.Controller[issuerState]
	log        quietlog.Repeats
	auditor    *renewal.Auditor
	// trials has a rate limit of its own, for the requests by which tokens are tried.
	trials *rest.Config

	accounts loop.Caches[account]
	anchors  loop.Caches[anchor]
	// published has the root CA of Config.CANamespace. It is nil for a target that is
	// confined to another namespace, whose copy a tenant may edit.
	published *cluster.Informer[*bundle.Bundle]

	renewals, revocations *loop.Loop[issuerState, cache.ObjectName]
	caChecks              *loop.Loop[issuerState, string]
}

// issuerState is what an issuer knows in one term of leadership.
type issuerState struct {
	problems *events.Reporter
	tracker  *renewal.Tracker
	// requestsByAnchor and anchorsByAccount say what to sync when an anchor or an account changes.
	// A sync files its key before it reads the other object, so that no change goes unnoticed.
	requestsByAnchor, anchorsByAccount loop.Index[cache.ObjectName, cache.ObjectName]
	// tenants has, by anchor, the namespace of its request.
	tenants loop.SyncMap[cache.ObjectName, string]
	// restores paces, by anchor, the putting back of its request's label.
	restores loop.SyncMap[cache.ObjectName, loop.RepairHistory]
	// ca is nil until the first check against the server has ended.
	ca atomic.Pointer[chosenCA]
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
	config.CANamespace = cmp.Or(config.CANamespace, metav1.NamespaceSystem)
	i := &issuer{config: config, requests: config.Requests, cluster: env.Cluster, client: client}
	i.trials = env.Cluster.Config(Name)
	i.auditor = renewal.NewAuditor(env, Name)
	i.controller = loop.NewController(env, func(problems *events.Reporter) *issuerState {
		return &issuerState{problems: problems, tracker: i.auditor.NewTracker(problems)}
	})
	i.controller.RecordEventsIn(i.requests.env.Cluster)
	if err := i.watch(); err != nil {
		return nil, err
	}
	if err := errors.Join(i.addRenewals(), i.addRevocations(), i.addCAChecks()); err != nil {
		return nil, err
	}
	i.accounts.OnChange(i.accountChanged)
	i.anchors.OnChange(i.anchorChanged)
	env.Cluster.OnClockJump(i.renewals.AddAll)
	return i, nil
}

func (i *issuer) watch() (err error) {
	accounts := cluster.Scope{Resource: resource("serviceaccounts")}
	if i.accounts, err = loop.WatchEach(i.cluster, i.config.AccountNamespaces, accounts, summarizeAccount); err != nil {
		return err
	}
	anchors := cluster.Scope{Resource: resource("secrets"), LabelSelector: issued.AnchorLabel}
	i.anchors, err = loop.WatchEach(i.cluster, i.config.AccountNamespaces, anchors, summarizeAnchor)
	return err
}

// accountChanged queues all that depends on an account's consent.
func (i *issuer) accountChanged(account cache.ObjectName) {
	state := i.controller.Term()
	if state == nil {
		return
	}
	for _, request := range state.tracker.SecretsOf(account) {
		i.renewals.Add(request)
	}
	for _, anchor := range state.anchorsByAccount.Under(account) {
		i.revocations.Add(anchor)
	}
}

// anchorChanged queues an anchor and its request. The request gets a
// new anchor if this one was deleted, and an Event if it was edited.
func (i *issuer) anchorChanged(anchor cache.ObjectName) {
	state := i.controller.Term()
	if state == nil {
		return
	}
	i.revocations.Add(anchor)
	for _, request := range state.requestsByAnchor.Under(anchor) {
		i.renewals.Add(request)
	}
}

// ownRequests lists the valid requests for this target.
func (i *issuer) ownRequests() []cache.ObjectName { return i.requests.cache.forTarget(i.config.Target) }

// Run implements controllers.Controller.
func (i *issuer) Run(ctx context.Context) {
	i.requests.router.issuers.Set(i.config.Target, i)
	defer i.requests.router.issuers.Delete(i.config.Target)
	i.controller.Run(ctx)
}

// Ready implements controllers.Controller.
func (i *issuer) Ready() error { return i.controller.Ready() }

// Alive implements controllers.Controller.
func (i *issuer) Alive() error { return i.controller.Alive() }
