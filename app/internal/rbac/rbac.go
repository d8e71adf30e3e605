// Package rbac describes the permissions that a controller needs in a target.
package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Grant is one role and its binding.
type Grant struct {
	// Purpose ends the names of the role and the binding. It is stored in users' clusters, and must never change.
	Purpose string
	// Namespace is empty for a ClusterRole.
	Namespace string
	Rules     []rbacv1.PolicyRule
}

// In returns a Grant in one namespace, or in the whole cluster for "*".
func In(namespace, purpose string, rules ...rbacv1.PolicyRule) Grant {
	if namespace == "*" {
		namespace = metav1.NamespaceAll
	}
	return Grant{Purpose: purpose, Namespace: namespace, Rules: rules}
}

// Allow returns a rule for every object of a resource in the core API group.
func Allow(resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: verbs}
}

// AllowNamed returns a rule for one object of a resource in the core API group.
func AllowNamed(resource, name string, verbs ...string) rbacv1.PolicyRule {
	rule := Allow(resource, verbs...)
	rule.ResourceNames = []string{name}
	return rule
}
