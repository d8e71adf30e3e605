// Package tokenrequestor fills labelled Secrets with short-lived
// service-account tokens, and keeps those fresh.
package tokenrequestor

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// Name is the controller's full name.
const Name = "token-requestor-controller"

// AllNamespaces in Config.Namespaces stands for every namespace that the Cluster covers.
const AllNamespaces = "*"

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
	// FewNamespacesInMetrics names 5 namespaces of unhealthy Secrets instead of 50.
	// It is for a process with very many Clusters.
	FewNamespacesInMetrics bool
}

type requestor struct {
	config  Config
	cluster *cluster.Cluster
	client  corev1client.CoreV1Interface
	renewer renewal.Renewer
	// trials has a rate limit of its own, for the requests by which tokens are tried.
	trials *rest.Config
	// noTokensUntil is set, in Unix seconds, while the server's address is known to take no ServiceAccount token.
	noTokensUntil atomic.Int64
	secrets       loop.Caches[secret]
	// accounts is nil if there are too many namespaces to watch. Accounts are then polled.
	accounts loop.Caches[types.UID]
}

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
	r := &requestor{config: config, cluster: env.Cluster, client: client, trials: env.Cluster.Config(Name)}
	if err := r.watch(); err != nil {
		return nil, err
	}
	auditor := renewal.NewAuditor(env, Name)
	controller := loop.NewController(env, auditor.NewTracker)
	workers, err := renewal.NewLoop(controller, r.cached, loop.Config[renewal.Tracker, cache.ObjectName]{
		Name:      Name,
		Workers:   config.Workers,
		Informers: append(r.secrets.Informers(), r.accounts.Informers()...),
		Keys:      r.secrets.Names,
		Deadline: func(tracker *renewal.Tracker, name cache.ObjectName) time.Time {
			return tracker.Deadline(name, r.cached(name))
		},
		Sync: r.sync,
	})
	if err != nil {
		return nil, err
	}
	itself := func(tracker *renewal.Tracker) *renewal.Tracker { return tracker }
	if err := renewal.AddAudits(auditor, controller, workers, itself); err != nil {
		return nil, err
	}
	r.secrets.OnChange(workers.Add)
	r.accounts.OnChange(func(account cache.ObjectName) {
		for _, name := range controller.Term().SecretsOf(account) {
			workers.Add(name)
		}
	})
	env.Cluster.OnClockJump(workers.AddAll)

	r.renewer = renewal.Renewer{
		Reader:  client,
		Writer:  client,
		Clock:   env.Clock,
		DryRun:  env.Cluster.DryRun(),
		OnWrite: func(s *corev1.Secret) { r.secrets.Of(s.Namespace).RecordWrite(s) },
	}
	r.renewer.Renewals, err = renewal.RegisterMetrics(controller, env.Metrics, metricPrefix, r.statuses)
	return controller, errors.Join(err, env.Metrics.Register(r.unhealthyCollector(controller)))
}

// watch follows the Secrets that ask for a token, and their namespaces' accounts unless those are too many.
func (r *requestor) watch() (err error) {
	secrets := cluster.Scope{Resource: corev1.SchemeGroupVersion.WithResource("secrets"), LabelSelector: requestLabel}
	r.secrets, err = loop.WatchEach(r.cluster, r.config.Namespaces, secrets, summarize)
	if err != nil || len(r.secrets) > maxNamespacesWithAccountWatch {
		return err
	}
	accounts := cluster.Scope{Resource: corev1.SchemeGroupVersion.WithResource("serviceaccounts")}
	r.accounts, err = loop.WatchEach(r.cluster, r.config.Namespaces, accounts, (*metav1.PartialObjectMetadata).GetUID)
	return err
}

// cached looks a Secret up with no request. A Secret that the cache does not know has
// no record, so until its first sync it goes first in the queue and does not count as fresh.
func (r *requestor) cached(name cache.ObjectName) renewal.Secret {
	summary, _ := r.secrets.Peek(name)
	return summary.Secret
}
