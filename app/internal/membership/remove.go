package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// DeleteFunc is the Delete method of a typed client.
type DeleteFunc func(ctx context.Context, name string, options metav1.DeleteOptions) error

// Remove deletes an object that was read before. It does not delete a newer object of the same name.
func (m *Membership) Remove(ctx context.Context, deleteObject DeleteFunc, kind string, object metav1.Object) error {
	name := cache.MetaObjectToName(object)
	return m.Changes.Make("deleted", kind, name, func() error {
		sameUID := &metav1.Preconditions{UID: new(object.GetUID())}
		err := deleteObject(ctx, name.Name, metav1.DeleteOptions{Preconditions: sameUID})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting the %s %s: %w", kind, name, err)
		}
		return nil
	})
}

// RemoveRolesExcept deletes the membership's bindings and then its roles, except for those of the given grants.
func (m *Membership) RemoveRolesExcept(ctx context.Context, grants []rbac.Grant) error {
	selector := m.labelSelector()
	if m.Adopt {
		// The roles of a former home have another value of the label, and are known by their names.
		selector = joinedLabel
	}
	keep := func(object metav1.Object) bool {
		if !m.IsOwn(object) && !strings.HasPrefix(object.GetName(), m.Account.Namespace+":") {
			return true
		}
		return slices.ContainsFunc(grants, func(grant rbac.Grant) bool {
			return m.RoleName(grant) == cache.MetaObjectToName(object)
		})
	}
	for _, of := range []struct{ kind, resource string }{
		{"RoleBinding", "rolebindings"},
		{"ClusterRoleBinding", "clusterrolebindings"},
		{"Role", "roles"},
		{"ClusterRole", "clusterroles"},
	} {
		resource := rbacv1.SchemeGroupVersion.WithResource(of.resource)
		if err := m.removeMatching(ctx, resource, of.kind, selector, keep); err != nil {
			return err
		}
	}
	return nil
}

// RemoveAccount deletes the membership's ServiceAccount, which voids all of its tokens.
func (m *Membership) RemoveAccount(ctx context.Context) error {
	accounts := corev1.SchemeGroupVersion.WithResource("serviceaccounts")
	keepNone := func(metav1.Object) bool { return false }
	return m.removeMatching(ctx, accounts, "ServiceAccount", m.labelSelector(), keepNone)
}

func (m *Membership) labelSelector() string { return joinedLabel + "=" + m.labelValue }

// removeMatching deletes the target's objects of one resource that match a label selector and are not to be kept.
// It goes on after a failure, and returns all errors.
func (m *Membership) removeMatching(
	ctx context.Context, resource schema.GroupVersionResource, kind, selector string, keep func(metav1.Object) bool,
) error {
	objects, err := m.list(ctx, resource, metav1.NamespaceAll, selector)
	return errors.Join(err, m.removeAll(ctx, resource, kind, slices.DeleteFunc(objects, keep)))
}

// list returns the metadata of the target's objects. With an error, it returns those that it has read.
func (m *Membership) list(ctx context.Context, resource schema.GroupVersionResource, namespace, selector string) (
	objects []metav1.Object, err error,
) {
	client := m.Target.Metadata.Resource(resource).Namespace(namespace)
	collect := func(object *metav1.PartialObjectMetadata) { objects = append(objects, object.DeepCopy()) }
	_, err = paging.Each(ctx, client.List, metav1.ListOptions{LabelSelector: selector}, collect)
	return objects, err
}

// removeAll deletes objects of the target. It goes on after a failure, and returns all errors.
func (m *Membership) removeAll(
	ctx context.Context, resource schema.GroupVersionResource, kind string, objects []metav1.Object,
) error {
	var errs []error
	for _, object := range objects {
		deleteObject := func(ctx context.Context, name string, options metav1.DeleteOptions) error {
			return m.Target.Metadata.Resource(resource).Namespace(object.GetNamespace()).Delete(ctx, name, options)
		}
		errs = append(errs, m.Remove(ctx, deleteObject, kind, object))
	}
	return errors.Join(errs...)
}
