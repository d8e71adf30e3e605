package join

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// join brings both clusters to what the flags ask for. Each step changes only what differs, so it can be run again.
func (o *joinOptions) join(ctx context.Context, factory cli.Factory, m *membership.Membership) error {
	// These checks come before any write, so that a typo leaves nothing half made.
	credential, credentialErr := credentialWithoutToken(m)
	secret, _, findErr := m.FindSecretAndNamespace(ctx)
	if err := errors.Join(credentialErr, findErr, checkNamespacesExist(ctx, m, o.grants)); err != nil {
		return err
	}

	if err := o.ensureAccount(ctx, m); err != nil {
		return err
	}
	for _, grant := range o.grants {
		if err := ensureGrant(ctx, m, grant); err != nil {
			return err
		}
	}
	if err := o.ensureSecret(ctx, m); err != nil {
		return err
	}
	if secret == nil || !storedCredentialWorks(ctx, factory, secret, credential) {
		if err := issueCredential(ctx, m, credential, o.tokenTTL); err != nil {
			return err
		}
	}
	// An earlier join may have allowed more than this one does.
	return errors.Join(m.RemoveRolesExcept(ctx, o.grants), m.RemoveAnchorsOutside(ctx, o.accountNamespaces))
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

// ensureAccount makes the daemon's ServiceAccount and its namespace.
func (o *joinOptions) ensureAccount(ctx context.Context, m *membership.Membership) error {
	remembered, err := encodeFlags(o.flags)
	if err != nil {
		return err
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.Account.Namespace}}
	err = membership.Ensure(ctx, m, m.Target.Core.Namespaces(), "Namespace", namespace, func(*corev1.Namespace) {})
	if err != nil {
		return err
	}
	return membership.Ensure(ctx, m, m.Target.Core.ServiceAccounts(m.Account.Namespace), "ServiceAccount",
		&corev1.ServiceAccount{ObjectMeta: membership.ObjectMeta(m.Account)},
		func(account *corev1.ServiceAccount) {
			account.AutomountServiceAccountToken = new(false)
			metav1.SetMetaDataAnnotation(&account.ObjectMeta, issued.ConsentAnnotation, m.Secret.String())
			metav1.SetMetaDataAnnotation(&account.ObjectMeta, flagsAnnotation, remembered)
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

// ensureSecret makes the Secret at home. It is both a target of the fleet, and a request to the kubeconfig issuer
// for a kubeconfig of that same target, which is how the credential renews itself.
func (o *joinOptions) ensureSecret(ctx context.Context, m *membership.Membership) error {
	return membership.Ensure(ctx, m, m.Home.Core.Secrets(m.Secret.Namespace), membership.SecretKind,
		&corev1.Secret{ObjectMeta: membership.ObjectMeta(m.Secret)},
		func(secret *corev1.Secret) {
			annotate := func(name, value string) { metav1.SetMetaDataAnnotation(&secret.ObjectMeta, name, value) }
			annotate(issued.TargetAnnotation, m.Secret.String())
			annotate(tokenrequest.AccountAnnotation, m.Account.String())
			annotate(tokenrequest.TTLAnnotation, o.tokenTTL.String())
			annotate(issued.IssueFromAnnotation, strings.Join(o.accountNamespaces, ","))
			if o.server != "" {
				annotate(issued.ServerAnnotation, o.server)
			} else {
				delete(secret.Annotations, issued.ServerAnnotation)
			}
			labelIfFilled(secret)
		})
}
