// Package bootstrapsigner signs kube-public/cluster-info with each bootstrap
// token, so that a joining node can trust the CA that it finds there.
package bootstrapsigner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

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

// fieldManager is not the publisher's, whose time in managedFields tells when the CA last changed.
const fieldManager = cluster.FieldManager + "-bootstrap-signer"

// rewriteBurst is how many times in a row the same signatures are written with no pause.
const rewriteBurst = 3

// rewritePolicy slows the conflict with another signer that disagrees, as a signer does whose clock is off.
var rewritePolicy = loop.RepairPolicy{Burst: rewriteBurst, Pause: time.Minute, ForgetAfter: rewriteBurst * time.Minute}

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

// term is what the signer's one worker knows in a term of leadership.
type term struct {
	problems *events.Reporter
	// signatures spares reading a Secret again, since the cache keeps no token's secret.
	signatures map[cache.ObjectName]signature
	// rewrites limits how often lastWritten is written.
	lastWritten map[string]string
	rewrites    loop.RepairHistory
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
	controller := loop.NewController(env, func(problems *events.Reporter) *term { return &term{problems: problems} })
	worker, err := loop.New(controller, loop.Config[term, cache.ObjectName]{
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
	if s.client, err = corev1client.NewForConfig(s.cluster.Config(Name)); err != nil {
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

func (s *signer) sync(ctx context.Context, t *term, name cache.ObjectName) (loop.Result, error) {
	current, found, err := s.clusterInfo.Get(ctx, name)
	if err != nil {
		return loop.Result{}, err
	}
	if !found || current.Data[clusterinfo.Key] == "" {
		t.problems.Resolve(Name)
		return loop.Result{}, nil
	}
	result, err := s.keepSigned(ctx, t, current)
	if loop.IsRefused(err) {
		t.problems.Report(ctx, Name, events.Problem{
			About: clusterinfo.Reference(current), Reason: "SigningBlocked", Message: "New bootstrap tokens cannot join until this is lifted", Cause: err,
		})
	}
	return result, err
}

func (s *signer) keepSigned(ctx context.Context, t *term, current *corev1.ConfigMap) (loop.Result, error) {
	signatures, firstExpiry, err := s.sign(ctx, t, current.Data[clusterinfo.Key])
	if err != nil {
		return loop.Result{}, err
	}
	wanted := withSignatures(current.Data, signatures)
	if !maps.Equal(wanted, t.lastWritten) {
		t.lastWritten, t.rewrites = wanted, loop.RepairHistory{}
	}
	if maps.Equal(wanted, current.Data) {
		t.problems.Resolve(Name)
		return loop.Result{RequeueAfter: firstExpiry}, nil
	}
	if wait := rewritePolicy.Wait(t.rewrites, s.clock.Now()); wait > 0 {
		t.problems.Report(ctx, Name, events.Problem{
			About: clusterinfo.Reference(current), Reason: "SigningContested",
			Message: "Something keeps changing the signatures, so their repair is slowed down. If that is another signer, check its clock and its namespace of tokens.",
		})
		return loop.Result{RequeueAfter: wait}, nil
	}

	updated := current.DeepCopy()
	updated.Data = wanted
	if updated, err = s.client.ConfigMaps(current.Namespace).Update(ctx, updated, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
		return loop.Result{}, fmt.Errorf("storing the signatures: %w", loop.Classify(err))
	}
	s.clusterInfo.RecordWrite(updated)
	if !maps.Equal(updated.Data, wanted) {
		return loop.Result{}, fmt.Errorf("storing the signatures: %w", loop.ErrMutated)
	}
	t.rewrites = rewritePolicy.Record(t.rewrites, s.clock.Now())
	t.problems.Resolve(Name)
	klog.FromContext(ctx).Info("Signed cluster-info", "signatures", len(signatures))
	return loop.Result{RequeueAfter: firstExpiry}, nil
}
