// Package bootstrapsigner signs kube-public/cluster-info with each bootstrap
// token, so that a joining node can trust the CA that it finds there.
package bootstrapsigner

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// Name is the controller's full name.
const Name = "bootstrap-signer-controller"

// fieldManager differs from the root CA publisher's, because the publisher's time in managedFields tells when the CA
// in cluster-info last changed.
const fieldManager = cluster.FieldManager + "-bootstrap-signer"

// Config configures the signer.
type Config struct {
	// TokenNamespace holds the tokens. The API server reads them from kube-system.
	TokenNamespace string
}

type signer struct {
	cluster     *cluster.Cluster
	clock       clock.PassiveClock
	client      corev1client.CoreV1Interface
	tokens      *cluster.Informer[token]
	clusterInfo *cluster.Informer[*corev1.ConfigMap]
}

// signerState is what the signer's single worker knows in one term of leadership.
type signerState struct {
	problems *events.Reporter
	// signatures saves reading each Secret in every sync, since the cache keeps no token's secret.
	signatures map[cache.ObjectName]signature
	rewrites   rewrites
}

func newSignerState(problems *events.Reporter) *signerState {
	return &signerState{problems: problems, signatures: map[cache.ObjectName]signature{}}
}

// New returns the signer. It does nothing while there is no cluster-info.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	if config.TokenNamespace == "" {
		return nil, errors.New("bootstrapsigner.Config needs a TokenNamespace")
	}
	s := &signer{cluster: env.Cluster, clock: env.Clock}
	if err := s.connect(config); err != nil {
		return nil, err
	}
	controller := loop.NewController(env, newSignerState)
	worker, err := loop.New(controller, loop.Config[signerState, cache.ObjectName]{
		Name:      Name,
		Workers:   1,
		Informers: []loop.Informer{s.tokens, s.clusterInfo},
		Keys:      func() []cache.ObjectName { return []cache.ObjectName{clusterinfo.ObjectName()} },
		LogKey:    "configMap",
		Sync:      s.sync,
	})
	if err != nil {
		return nil, err
	}
	s.tokens.OnChange(func(cache.ObjectName) { worker.AddAll() })
	s.clusterInfo.OnChange(worker.Add)
	env.Cluster.OnClockJump(worker.AddAll)
	return controller, nil
}

func (s *signer) connect(config Config) (err error) {
	s.client, err = corev1client.NewForConfig(s.cluster.Config(Name))
	if err != nil {
		return err
	}
	s.tokens, err = cluster.Watch(s.cluster, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("secrets"),
		Namespace:     config.TokenNamespace,
		FieldSelector: bootstraptoken.Selector,
	}, summarize)
	if err != nil {
		return err
	}
	s.clusterInfo, err = cluster.Watch(s.cluster, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace:     clusterinfo.Namespace,
		FieldSelector: "metadata.name=" + clusterinfo.Name,
	}, (*corev1.ConfigMap).DeepCopy)
	return err
}

func (s *signer) sync(ctx context.Context, state *signerState, name cache.ObjectName) (loop.Result, error) {
	current, found, err := s.clusterInfo.Get(ctx, name)
	if err != nil {
		return loop.Result{}, err
	}
	if !found || current.Data[clusterinfo.Key] == "" {
		state.problems.Resolve(Name)
		return loop.Result{}, nil
	}
	result, err := s.keepSigned(ctx, state, current)
	if loop.IsRefused(err) {
		state.problems.Report(ctx, Name, events.Problem{
			About:   clusterinfo.Reference(current),
			Reason:  "SigningBlocked",
			Message: "Cannot sign cluster-info, because a request was refused, so nodes cannot join with new tokens",
			Cause:   err,
		})
	}
	return result, err
}

// keepSigned gathers the observation for decide, and carries out the decision.
func (s *signer) keepSigned(ctx context.Context, state *signerState, current *corev1.ConfigMap) (loop.Result, error) {
	serverTime, err := s.cluster.Now(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	tokens, err := s.signTokens(ctx, state, current.Data[clusterinfo.Key], serverTime)
	if err != nil {
		return loop.Result{}, err
	}
	o := observation{data: current.Data, tokens: tokens, serverTime: serverTime, localTime: s.clock.Now()}
	d, rewrites := decide(o, state.rewrites)
	state.rewrites = rewrites

	switch d.action {
	case leaveAlone:
		state.problems.Resolve(Name)
	case backOff:
		state.problems.Report(ctx, Name, events.Problem{
			About:  clusterinfo.Reference(current),
			Reason: "SigningContested",
			Message: "Something keeps changing the signatures, so their repair is slowed down. " +
				"If that is another signer, check its clock and its namespace of tokens.",
		})
	case update:
		if err := s.store(ctx, current, d.data); err != nil {
			return loop.Result{}, fmt.Errorf("storing the signatures: %w", err)
		}
		state.rewrites = state.rewrites.written(s.clock.Now())
		state.problems.Resolve(Name)
		klog.FromContext(ctx).Info("Signed cluster-info", "signatures", d.signatures)
	}
	return loop.Result{RequeueAfter: d.recheckAfter}, nil
}

// store replaces cluster-info's data, and checks that admission has not altered it.
func (s *signer) store(ctx context.Context, current *corev1.ConfigMap, data map[string]string) error {
	wanted := current.DeepCopy()
	wanted.Data = data
	options := metav1.UpdateOptions{FieldManager: fieldManager}
	updated, err := s.client.ConfigMaps(current.Namespace).Update(ctx, wanted, options)
	if err != nil {
		return loop.Classify(err)
	}
	s.clusterInfo.RecordWrite(updated)
	if !maps.Equal(updated.Data, data) {
		return loop.ErrMutated
	}
	return nil
}
