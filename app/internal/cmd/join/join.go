package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/internal/issued"
)

// earlierJoin is what the two clusters hold before the first write. Each object is nil if it does not exist.
type earlierJoin struct {
	secret    *corev1.Secret
	namespace *corev1.Namespace
	account   *corev1.ServiceAccount
}

func findEarlierJoin(ctx context.Context, m *membership.Membership) (found earlierJoin, err error) {
	accounts := m.Target.Core.ServiceAccounts(m.Account.Namespace)
	found.account, _, err = membership.Find(ctx, m, accounts, "ServiceAccount", m.Account)
	if err != nil {
		return found, err
	}
	found.secret, found.namespace, err = m.FindSecretAndNamespace(ctx)
	return found, err
}

// join brings both clusters to what the flags ask for. Each step changes only what differs, so it can be run again.
// It returns the lifetime of the token that it has issued, or 0 if it has issued none.
func (o *joinOptions) join(ctx context.Context, m *membership.Membership, before earlierJoin) (time.Duration, error) {
	credential, credentialErr := o.credentialWithoutToken(m)
	if err := errors.Join(credentialErr, checkNamespacesExist(ctx, m, o.grants)); err != nil {
		return 0, err
	}

	if before.namespace == nil || m.IsOwn(before.namespace) {
		if err := ensureNamespace(ctx, m); err != nil {
			return 0, err
		}
	}
	if err := o.ensureAccount(ctx, m, consentWhileJoining(m, before)); err != nil {
		return 0, err
	}
	for _, grant := range o.grants {
		if err := ensureGrant(ctx, m, grant); err != nil {
			return 0, err
		}
	}
	granted, err := o.ensureCredential(ctx, m, before.secret, credential)
	if err != nil {
		return 0, err
	}

	// Nothing is taken away until the Secret holds a token that works. An earlier join may have allowed more.
	err = errors.Join(
		m.RemoveRolesExcept(ctx, o.grants),
		m.RemoveAnchorsOutside(ctx, o.accountNamespaces),
		m.RemoveSupersededAnchors(ctx),
	)
	if err == nil && o.adopt && before.namespace != nil {
		err = o.finishAdoption(ctx, m, before)
	}
	return granted, err
}

// checkNamespacesExist names each namespace that join would write to, does not create, and cannot find.
func checkNamespacesExist(ctx context.Context, m *membership.Membership, grants []rbac.Grant) error {
	var errs []error
	_, err := m.Home.Core.Namespaces().Get(ctx, m.Secret.Namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		errs = append(errs, fmt.Errorf("--namespace: home has no namespace %s: create it", m.Secret.Namespace))
	}
	skip := sets.New(metav1.NamespaceAll, m.Account.Namespace)
	for _, grant := range grants {
		if skip.Has(grant.Namespace) {
			continue
		}
		skip.Insert(grant.Namespace)
		_, err := m.Target.Core.Namespaces().Get(ctx, grant.Namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			errs = append(errs,
				fmt.Errorf("the target has no namespace %s: create it, or leave it out", grant.Namespace))
		} else if err != nil {
			return fmt.Errorf("--target-kubeconfig: %w", err)
		}
	}
	return errors.Join(errs...)
}

// ensureNamespace makes the namespace of the daemon's ServiceAccount.
func ensureNamespace(ctx context.Context, m *membership.Membership) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.Account.Namespace}}
	return membership.Ensure(ctx, m, m.Target.Core.Namespaces(), "Namespace", namespace, func(*corev1.Namespace) {})
}

// ensureAccount makes the daemon's ServiceAccount, which consents to the requests in issueTo.
func (o *joinOptions) ensureAccount(ctx context.Context, m *membership.Membership, issueTo string) error {
	return membership.Ensure(ctx, m, m.Target.Core.ServiceAccounts(m.Account.Namespace), "ServiceAccount",
		&corev1.ServiceAccount{ObjectMeta: membership.ObjectMeta(m.Account)},
		func(account *corev1.ServiceAccount) {
			account.AutomountServiceAccountToken = new(false)
			metav1.SetMetaDataAnnotation(&account.ObjectMeta, issued.ConsentAnnotation, issueTo)
			metav1.SetMetaDataAnnotation(&account.ObjectMeta, flagsAnnotation, encodeFlags(o.flags, rememberedFlags))
		})
}

// ensureGrant makes a role, and binds the daemon's ServiceAccount to it.
// If the role cannot be made there is no binding, since a role of that name may be someone else's.
func ensureGrant(ctx context.Context, m *membership.Membership, grant rbac.Grant) error {
	client := m.Target.RBAC
	meta := membership.ObjectMeta(m.RoleName(grant))
	subjects := []rbacv1.Subject{
		{Kind: rbacv1.ServiceAccountKind, Namespace: m.Account.Namespace, Name: m.Account.Name},
	}
	roleRef := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name}
	}
	if grant.Namespace == metav1.NamespaceAll {
		roleErr := membership.Ensure(ctx, m, client.ClusterRoles(), "ClusterRole",
			&rbacv1.ClusterRole{ObjectMeta: meta},
			func(role *rbacv1.ClusterRole) { role.Rules = grant.Rules })
		if roleErr != nil {
			return roleErr
		}
		return membership.Ensure(ctx, m, client.ClusterRoleBindings(), "ClusterRoleBinding",
			&rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: roleRef("ClusterRole")},
			func(binding *rbacv1.ClusterRoleBinding) { binding.Subjects = subjects })
	}
	roleErr := membership.Ensure(ctx, m, client.Roles(grant.Namespace), "Role",
		&rbacv1.Role{ObjectMeta: meta},
		func(role *rbacv1.Role) { role.Rules = grant.Rules })
	if roleErr != nil {
		return roleErr
	}
	return membership.Ensure(ctx, m, client.RoleBindings(grant.Namespace), "RoleBinding",
		&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: roleRef("Role")},
		func(binding *rbacv1.RoleBinding) { binding.Subjects = subjects })
}
