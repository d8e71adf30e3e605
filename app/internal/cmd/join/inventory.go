package join

import (
	"io"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
)

const (
	allowInventoryFlag = "allow-inventory"
	inventoryPurpose   = "inventory"
)

// inventoryGrant allows what the commands inventory and check-rotation read in a target. The daemon needs none of it.
func inventoryGrant() rbac.Grant {
	list := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"list"}}
	}
	return rbac.In("*", inventoryPurpose,
		list(corev1.GroupName, "secrets", "serviceaccounts", "nodes", "namespaces", "pods"),
		rbac.Allow("configmaps", "get", "list"),
		list(certificatesv1.GroupName, "certificatesigningrequests", "clustertrustbundles"),
		list(admissionregistrationv1.GroupName, "validatingwebhookconfigurations", "mutatingwebhookconfigurations"),
		list("apiregistration.k8s.io", "apiservices"),
		list("apiextensions.k8s.io", "customresourcedefinitions"),
	)
}

// printInventoryWarning says what inventoryGrant gives away, and to whom.
func printInventoryWarning(out io.Writer, m *membership.Membership) {
	cli.Say(out, "--allow-inventory lets the account read every Secret, ConfigMap and pod of the target.")
	cli.Say(out, "That usually amounts to an administrator's access, for anyone who can read the Secret %s at home.",
		m.Secret)
	cli.Say(out, "To take it away, run join again with --allow-inventory=false.")
}
