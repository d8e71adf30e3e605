package join

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// layout is how the Secret at home holds the credential.
var layout = issued.Layout{Format: issued.FormatKubeconfig, Key: "kubeconfig"}

// ensureSecret makes the Secret at home, and leaves its credential as it is.
func (o *joinOptions) ensureSecret(ctx context.Context, m *membership.Membership) error {
	return membership.Ensure(ctx, m, m.Home.Core.Secrets(m.Secret.Namespace), membership.SecretKind,
		&corev1.Secret{ObjectMeta: membership.ObjectMeta(m.Secret)},
		func(secret *corev1.Secret) { o.describe(m, secret) })
}

// describe sets the metadata of the Secret at home. That is both a target of the fleet, and a request to the
// kubeconfig issuer for a kubeconfig of that same target, which is how the credential renews itself.
func (o *joinOptions) describe(m *membership.Membership, secret *corev1.Secret) {
	annotate := func(name, value string) {
		if value == "" {
			delete(secret.Annotations, name)
			return
		}
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, name, value)
	}
	annotate(issued.TargetAnnotation, m.Secret.String())
	annotate(tokenrequest.AccountAnnotation, m.Account.String())
	annotate(tokenrequest.TTLAnnotation, o.tokenTTL.String())
	annotate(issued.IssueFromAnnotation, strings.Join(o.accountNamespaces, ","))
	annotate(issued.ServerAnnotation, o.server)
	annotate(targets.CANamespaceAnnotation, o.caNamespace)
	annotate(flagsAnnotation, copyOfFlags(o.flags, o.allowInventory))
	applyLabelEdits(o.labelEdits, &secret.ObjectMeta)
	m.Claim(secret)
	// The daemon finds the Secret by these labels, and would refuse it while it is empty.
	if len(secret.Data[layout.Key]) > 0 {
		secret.Labels[targets.Label] = "true"
		secret.Labels[issued.RequestLabel] = "true"
	}
}
