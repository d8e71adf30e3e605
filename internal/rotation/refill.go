package rotation

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// refillLegacyTokens removes the token from each legacy Secret that the gate names.
// kube-controller-manager then signs a new token, with the key that it has now.
func (r *Runner) refillLegacyTokens(ctx context.Context, gate *Gate, report check.Report) error {
	if !r.RefillLegacyTokens {
		return nil
	}
	for _, result := range report.Checks {
		for _, item := range result.Items {
			if item.Refill == nil || r.gate.refilled.Has(*item.Refill) {
				continue
			}
			err := Persist(ctx, func() error {
				_, err := r.cluster.CoreV1().Secrets(item.Refill.Namespace).Patch(ctx, item.Refill.Name,
					types.MergePatchType, []byte(`{"data": {"token": null}}`),
					metav1.PatchOptions{FieldManager: cluster.FieldManager})
				return err
			})
			if ignoreNotFound(err) != nil {
				return fmt.Errorf("refilling %s: %w: delete that Secret, and create it again", item.Name, err)
			}
			r.gate.refilled.Insert(*item.Refill)
			r.line(gate.Name, "refill", item.Name+": each copy of its old token stops working now")
		}
	}
	return nil
}
