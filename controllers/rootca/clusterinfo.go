package rootca

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// clusterInfo keeps the CA in kube-public/cluster-info equal to the approved bundle. It has one worker.
type clusterInfo struct {
	clock    clock.PassiveClock
	client   corev1client.ConfigMapInterface
	informer *cluster.Informer[*corev1.ConfigMap]
}

func newClusterInfo(
	c *cluster.Cluster, clock clock.PassiveClock, client corev1client.ConfigMapsGetter,
) (*clusterInfo, error) {
	informer, err := cluster.Watch(c, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace:     clusterinfo.Namespace,
		FieldSelector: "metadata.name=" + clusterinfo.Name,
	}, (*corev1.ConfigMap).DeepCopy)
	return &clusterInfo{clock: clock, client: client.ConfigMaps(clusterinfo.Namespace), informer: informer}, err
}

func (ci *clusterInfo) sync(ctx context.Context, state *publisherState, _ string) (loop.Result, error) {
	const key = "cluster-info/blocked"
	plan := state.rollout.current().plan
	if plan.policy != overwriteAll {
		return loop.Result{}, nil
	}
	current, found, err := ci.informer.Get(ctx, clusterinfo.ObjectName())
	if err != nil {
		return loop.Result{}, err
	}
	if !found {
		state.problems.Resolve(key)
		return loop.Result{}, nil
	}
	report := func(message string, cause error) {
		state.problems.Report(ctx, key, events.Problem{
			About: clusterinfo.Reference(current), Reason: "ClusterInfoBlocked", Message: message, Cause: cause,
		})
	}
	wanted, err := clusterinfo.WithCA(current.Data[clusterinfo.Key], plan.bundle.PEM)
	if err != nil {
		report("Cannot put the root CA in cluster-info", err)
		return loop.Result{}, nil
	}

	wait := state.clusterInfoBackoff.wait(plan.bundle, ci.clock.Now())
	differs := wanted != current.Data[clusterinfo.Key]
	switch {
	case differs && wait > 0:
		report("Another writer keeps changing the CA in cluster-info, so its repairs are slowed down. "+
			"Find it in the object's managedFields, and stop it.", nil)
	case differs:
		err := ci.write(ctx, current, wanted)
		if loop.IsRefused(err) {
			report("Cannot put the root CA in cluster-info, because the write was refused", err)
			return loop.Result{RequeueAfter: recheckBlocked}, nil
		}
		if err != nil {
			return loop.Result{}, err
		}
		state.clusterInfoBackoff = state.clusterInfoBackoff.overwritten(plan.bundle, ci.clock.Now())
		wait = state.clusterInfoBackoff.wait(plan.bundle, ci.clock.Now())
	}
	if wait == 0 {
		state.problems.Resolve(key)
	}
	return loop.Result{RequeueAfter: wait}, nil
}

func (ci *clusterInfo) write(ctx context.Context, current *corev1.ConfigMap, kubeconfig string) error {
	wanted := current.DeepCopy()
	wanted.Data[clusterinfo.Key] = kubeconfig
	written, err := ci.client.Update(ctx, wanted, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	if err != nil {
		return loop.Classify(err)
	}
	ci.informer.RecordWrite(written)
	if written.Data[clusterinfo.Key] != kubeconfig {
		return loop.ErrMutated
	}
	klog.FromContext(ctx).Info("Updated the root CA in cluster-info")
	return nil
}
