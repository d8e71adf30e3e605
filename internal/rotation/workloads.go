package rotation

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// restartWorkloads does what `kubectl rollout restart` does, for each workload that the gate names.
func (r *Runner) restartWorkloads(ctx context.Context, gate *Gate, report check.Report) error {
	if !r.RestartWorkloads {
		return nil
	}
	for _, result := range report.Checks {
		for _, item := range result.Items {
			var err error
			switch {
			case item.Restart == nil:
			case !r.gate.restarted[*item.Restart]:
				err = r.restartWorkload(ctx, gate, item)
			case item.Restart.Kind == "daemonset":
				err = Persist(ctx, func() error { return r.cluster.unstickDaemonSet(ctx, item, len(r.down)) })
			}
			if ignoreNotFound(err) != nil {
				return fmt.Errorf("restarting %s: %w", item.Name, err)
			}
		}
	}
	return nil
}

func (r *Runner) restartWorkload(ctx context.Context, gate *Gate, item check.Item) error {
	now, err := r.now(ctx)
	// A pod that is created within the second of the change would be named again.
	if err != nil || now.Before(item.Restart.After.Add(time.Second)) {
		return err
	}
	if err := Persist(ctx, func() error { return r.cluster.restart(ctx, *item.Restart, now) }); err != nil {
		return err
	}
	r.gate.restarted[*item.Restart] = true
	r.line(gate.Name, "restart", item.Name)
	return nil
}

// unstickDaemonSet replaces the next pod of a DaemonSet whose rollout may be stuck. The pods on nodes that are down
// count as unavailable, and so use up what the rollout may take out of service. It goes one pod at a time.
func (c Cluster) unstickDaemonSet(ctx context.Context, item check.Item, downNodes int) error {
	if downNodes == 0 {
		return nil
	}
	workload := item.Restart
	daemonSet, err := c.AppsV1().DaemonSets(workload.Namespace).Get(ctx, workload.Name, metav1.GetOptions{})
	if err != nil || daemonSet.Status.NumberUnavailable == 0 || int(daemonSet.Status.NumberUnavailable) > downNodes {
		return err
	}
	// A pod is named until it is gone, so deleting the first again keeps the next from being deleted early.
	return c.CoreV1().Pods(workload.Namespace).Delete(ctx, item.NextPod, metav1.DeleteOptions{})
}

func (c Cluster) restart(ctx context.Context, workload check.Restart, now time.Time) error {
	stamp, _ := json.Marshal(now.UTC().Format(time.RFC3339)) // A string always has a JSON form.
	patch := fmt.Appendf(nil,
		`{"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": %s}}}}}`, stamp)
	return c.AppsV1().RESTClient().Patch(types.MergePatchType).
		Namespace(workload.Namespace).Resource(workload.Kind+"s").Name(workload.Name).
		Param("fieldManager", "kubectl-rollout").Body(patch).Do(ctx).Error()
}
