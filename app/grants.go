package app

import (
	"cmp"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/controllers/kubeconfigissuer"
	"github.com/credkeeper/credkeeper/controllers/legacytracking"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/options"
)

// grantsForTarget returns what join grants to credkeeper's account in a target: the rules of each
// controller that the options choose. The chart grants the same, which a test in test/deploy holds.
func grantsForTarget(o options.Options, accountNamespaces []string) ([]rbac.Grant, error) {
	// A controller that runs at home is left out, since join lacks the flags that its precondition asks for.
	o.Generic.Controllers = slices.DeleteFunc(slices.Clone(o.Generic.Controllers), func(item string) bool {
		row, found := findRow(table(), item)
		return found && row.placement != onEachTarget
	})
	choices, err := choose(&o)
	if err != nil {
		return nil, err
	}

	o.KubeconfigIssuer.AccountNamespaces = accountNamespaces
	var grants []rbac.Grant
	for _, c := range choices {
		// The issuer renews the account's own token, so it is needed whatever --controllers says.
		if c.grants == nil || (!c.isOn() && c.name != kubeconfigissuer.Name) {
			continue
		}
		for _, grant := range c.grants(&o) {
			isSame := func(other rbac.Grant) bool {
				return other.Purpose == grant.Purpose && other.Namespace == grant.Namespace
			}
			if !slices.ContainsFunc(grants, isSame) {
				grants = append(grants, grant)
			}
		}
	}
	return grants, nil
}

func tokenCleanerGrants(o *options.Options) []rbac.Grant {
	return []rbac.Grant{rbac.In(o.TokenCleaner.Namespace, "token-cleaner",
		rbac.Allow("secrets", "get", "list", "watch", "delete"),
		recordEvents(),
	)}
}

func rootCAGrants(o *options.Options) []rbac.Grant {
	publisher := rbac.In("*", "root-ca-publisher",
		maintain("configmaps", bundle.ConfigMapName),
		rbac.Allow("configmaps", "create"),
		recordEvents(),
		rbac.Allow("namespaces", "get", "list", "watch"),
	)
	if o.RootCA.ReplaceImmutable {
		publisher.Rules = append(publisher.Rules, rbac.AllowNamed("configmaps", bundle.ConfigMapName, "delete"))
	}
	grants := []rbac.Grant{publisher}
	if name := o.RootCA.ClusterTrustBundle; name != "" {
		trustBundle := rbac.In("*", "cluster-trust-bundle",
			maintain("clustertrustbundles", name),
			rbac.Allow("clustertrustbundles", "create"),
		)
		for i := range trustBundle.Rules {
			trustBundle.Rules[i].APIGroups = []string{certificatesv1.GroupName}
		}
		grants = append(grants, trustBundle)
	}
	if o.RootCA.ClusterInfo {
		grants = append(grants, clusterInfoGrant())
	}
	return grants
}

func legacyTrackingGrants(*options.Options) []rbac.Grant {
	return []rbac.Grant{rbac.In(metav1.NamespaceSystem, "legacy-token-tracking",
		maintain("configmaps", legacytracking.ConfigMapName),
		rbac.Allow("configmaps", "create"),
		recordEvents(),
	)}
}

func tokenRequestorGrants(o *options.Options) (grants []rbac.Grant) {
	for _, namespace := range o.TokenRequestor.Namespaces {
		grants = append(grants, rbac.In(namespace, "token-requestor",
			rbac.Allow("secrets", "get", "list", "watch", "update"),
			rbac.Allow("serviceaccounts", "get", "list", "watch"),
			rbac.Allow("serviceaccounts/token", "create"),
			recordEvents(),
		))
	}
	return grants
}

func bootstrapSignerGrants(o *options.Options) []rbac.Grant {
	return []rbac.Grant{
		clusterInfoGrant(),
		rbac.In(o.TokenCleaner.Namespace, "bootstrap-signer", rbac.Allow("secrets", "get", "list", "watch")),
	}
}

func kubeconfigIssuerGrants(o *options.Options) []rbac.Grant {
	caNamespace := cmp.Or(o.KubeconfigIssuer.CANamespace, metav1.NamespaceSystem)
	grants := []rbac.Grant{rbac.In(caNamespace, "kubeconfig-issuer-ca",
		rbac.AllowNamed("configmaps", bundle.ConfigMapName, "get", "list", "watch"),
	)}
	for _, namespace := range o.KubeconfigIssuer.AccountNamespaces {
		grants = append(grants, rbac.In(namespace, "kubeconfig-issuer",
			rbac.Allow("secrets", "get", "list", "watch", "create", "delete"),
			rbac.Allow("serviceaccounts", "get", "list", "watch"),
			rbac.Allow("serviceaccounts/token", "create"),
		))
	}
	return grants
}

// clusterInfoGrant serves both the root CA publisher and the bootstrap signer.
func clusterInfoGrant() rbac.Grant {
	return rbac.In(clusterinfo.Namespace, "cluster-info", maintain("configmaps", clusterinfo.Name), recordEvents())
}

// maintain allows watching and updating one object. RBAC cannot limit create to a name, so that takes its own rule.
func maintain(resource, name string) rbacv1.PolicyRule {
	return rbac.AllowNamed(resource, name, "get", "list", "watch", "update")
}

func recordEvents() rbacv1.PolicyRule { return rbac.Allow("events", "create") }
