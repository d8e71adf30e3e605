package join

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// formerHomePause is how long an adoption waits for a former home's daemon to show itself. Tests shorten it.
var formerHomePause = 5 * time.Second

// checkReplacesNoWorkingCluster fails if the Secret at home holds a working credential for another cluster.
// A wrong --target-kubeconfig looks like a rebuilt cluster in every other way.
func checkReplacesNoWorkingCluster(
	ctx context.Context, factory cli.Factory, m *membership.Membership, secret *corev1.Secret,
) error {
	if secret == nil || targetHasAnchorOf(ctx, m, secret) {
		return nil
	}
	spec := targets.Selection{KubeconfigKey: layout.Key}.Parse(secret)
	if spec.Connection == nil {
		return nil
	}
	other, err := factory.ConnectUntrusted(ctx, spec.Connection, spec.Namespace)
	if err != nil {
		return nil // The cluster that joined is gone, or no longer takes the credential.
	}
	defer other.Cluster.Close()
	return fmt.Errorf("the credential in the Secret %s works at %s, and is not from the target: "+
		"check --target-kubeconfig, or run leave for that cluster first", m.Secret, other.Cluster.Server())
}

// consentWhileJoining returns the requests to which the account consents until the new credential is stored.
// The former Secret of an adopted cluster may have another name, and would lose its token with the consent.
func consentWhileJoining(m *membership.Membership, before earlierJoin) string {
	requests := sets.New(m.Secret.String())
	if m.Adopt && before.account != nil {
		requests.Insert(tokenrequest.Items(before.account.Annotations[issued.ConsentAnnotation])...)
	}
	return strings.Join(sets.List(requests), ",")
}

// finishAdoption takes from the former home what it had. Call it once this home has a token that works.
func (o *joinOptions) finishAdoption(ctx context.Context, m *membership.Membership, before earlierJoin) error {
	if consentWhileJoining(m, before) != m.Secret.String() {
		if err := o.ensureAccount(ctx, m, m.Secret.String()); err != nil {
			return err
		}
	}
	err := m.RemoveAnchorsOfFormerHomes(ctx, before.namespace, formerHomePause)
	if err != nil || m.IsOwn(before.namespace) {
		return err
	}
	// The namespace changes hands last. Until then its label names the former home, and join asks for --adopt.
	return ensureNamespace(ctx, m)
}
