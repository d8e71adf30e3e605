package join

import (
	"io"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
)

// printNotes says what an administrator should know after a join. granted is 0 if there is no new token.
func (o *joinOptions) printNotes(out io.Writer, m *membership.Membership, granted time.Duration) {
	if granted > 0 {
		o.printLifetime(out, granted)
	}
	if o.server != "" {
		cli.Say(out, "The address in --server has not been tried, since it may be reachable only from home.")
	}
	for _, grant := range o.grants {
		if grant.Purpose != inventoryPurpose && readsSystemSecrets(grant) {
			cli.Say(out, "The %s may read all of kube-system's Secrets, since RBAC cannot narrow that.",
				strings.ReplaceAll(grant.Purpose, "-", " "))
		}
	}
	cli.Say(out, "To serve %s and renew its credential, the daemon needs %s in --fleet-namespaces and in",
		m.Secret, m.Secret.Namespace)
	cli.Say(out, "--kubeconfig-issuer-namespaces, and kubeconfig-issuer in --controllers.")
}

func (o *joinOptions) printLifetime(out io.Writer, granted time.Duration) {
	capped := ""
	if granted < o.tokenTTL-time.Minute {
		capped = " (its limit, where --token-ttl asks for " + duration.HumanDuration(o.tokenTTL) + ")"
	}
	renewal := renewalAfter(granted)
	cli.Say(out, "The target has granted the token %s%s. The daemon renews it after %s, so an outage may last %s.",
		duration.HumanDuration(granted), capped,
		duration.HumanDuration(renewal), duration.HumanDuration(granted-renewal))
}

func readsSystemSecrets(grant rbac.Grant) bool {
	inSystem := grant.Namespace == metav1.NamespaceSystem || grant.Namespace == metav1.NamespaceAll
	return inSystem && slices.ContainsFunc(grant.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.Resources, "secrets") && slices.Contains(rule.Verbs, "list")
	})
}
