package kubeconfigissuer

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// restorePolicy slows the conflict with a tool that keeps removing a request's label.
var restorePolicy = loop.RepairPolicy{Burst: 3, Pause: 30 * time.Second, ForgetAfter: 10 * time.Minute}

// wantsLabelBack reports whether a request has lost its label, and has asked for that not to revoke it.
// `argocd cluster set --label` replaces all of a Secret's labels.
func wantsLabelBack(secret *corev1.Secret) bool {
	_, labelled := secret.Labels[issued.RequestLabel]
	restores := strings.EqualFold(strings.TrimSpace(secret.Annotations[issued.RestoreLabelAnnotation]), "true")
	return restores && !labelled && secret.DeletionTimestamp == nil
}

// restoreLabel makes a Secret a request again, unless that has been necessary too often just now.
func (i *issuer) restoreLabel(
	ctx context.Context, state *issuerState, anchor cache.ObjectName, s *corev1.Secret,
) error {
	now := i.requests.env.Clock.Now()
	if restorePolicy.Wait(state.restores.Get(anchor), now) > 0 {
		state.problems.Notify(ctx, events.Problem{
			About:  events.AboutSecret(cache.MetaObjectToName(s), s.UID),
			Reason: "TokenRequestContested",
			Message: "Something keeps removing the label " + issued.RequestLabel +
				", so it is put back more slowly: have that tool keep the label",
		})
		return nil
	}
	metav1.SetMetaDataLabel(&s.ObjectMeta, issued.RequestLabel, "true")
	options := metav1.UpdateOptions{FieldManager: cluster.FieldManager}
	if _, err := i.requests.confirmations.Secrets(s.Namespace).Update(ctx, s, options); err != nil {
		return fmt.Errorf("putting the request's label back: %w", renewal.WithoutData(err, s, ""))
	}
	state.restores.Set(anchor, restorePolicy.Record(state.restores.Get(anchor), now))
	klog.FromContext(ctx).Info("Put back the label of a request", "secret", cache.MetaObjectToName(s))
	return nil
}

// unlabelled is the Event for a Secret that still holds a credential, which has been revoked with its label.
func unlabelled(s *corev1.Secret) *events.Problem {
	return &events.Problem{
		About:  events.AboutSecret(cache.MetaObjectToName(s), s.UID),
		Reason: "KubeconfigRevoked",
		Message: fmt.Sprintf("The credential in this Secret is revoked, because the label %s is gone or false. "+
			`Set it to "true" for a new credential. If a tool has replaced the labels, also annotate %s=true.`,
			issued.RequestLabel, issued.RestoreLabelAnnotation),
	}
}
