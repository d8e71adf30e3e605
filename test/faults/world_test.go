// Package faults runs two replicas of the real binary through faults, and checks
// the promises in docs/internals/promises.md from outside.
package faults

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	kubeSystem = metav1.NamespaceSystem
	tenants    = 24
	// qps is so low that a fault can strike in the middle of a rollout.
	qps = 15
	// The defaults scaled down, so that outlasting a Lease takes seconds.
	leaseDuration = 6 * time.Second
	renewDeadline = 4 * time.Second
	trackingDate  = "2020-01-01"
)

// world is a site with two replicas.
type world struct {
	*site
	binary     string
	replicas   [2]*replica
	prometheus *flakyPrometheus
	// secrets are values that must show nowhere.
	secrets  []string
	baseline usage
}

func newWorld(t *testing.T, binary string, seed uint64) *world {
	t.Helper()
	w := &world{site: newSite(t), binary: binary, secrets: []string{tokenSecret}}
	w.prometheus = newFlakyPrometheus(t, w.Cluster)
	w.ServiceAccount(t, kubeSystem, "prometheus-reader")
	w.PutSecret(t, prometheusSecret())
	w.setPermissions(permissions())

	for i := range w.replicas {
		w.replicas[i] = w.newReplica(fmt.Sprint("replica-", i))
	}
	w.awaitConvergence()
	w.baseline = w.usage()
	w.stopChurn = startChurn(t, w.Client, seed)
	return w
}

func prometheusSecret() *corev1.Secret {
	return harness.RequestSecret(kubeSystem, "prometheus", "prometheus-reader", harness.PrometheusTokenKey)
}

func permissions() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		harness.Rule("leases.coordination.k8s.io", "get", "list", "watch", "create", "update"),
		harness.Rule("configmaps", "get", "list", "watch", "create", "update"),
		harness.Rule("secrets", "get", "list", "watch", "update", "delete"),
		harness.Rule("namespaces", "list", "watch"),
		harness.Rule("serviceaccounts", "list", "watch"),
		harness.Rule("serviceaccounts/token", "create"),
		harness.Rule("events", "create"),
	}
}

// setPermissions gives both replicas exactly these rules.
func (w *world) setPermissions(rules []rbacv1.PolicyRule) {
	ctx, rbac, name := w.t.Context(), w.Client.RbacV1(), metav1.ObjectMeta{Name: "credkeeper"}
	_, err := rbac.ClusterRoles().Update(ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: rules}, metav1.UpdateOptions{})
	harness.Check(w.t, err)
	_, err = rbac.ClusterRoleBindings().Update(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: name,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:" + metav1.NamespaceDefault}},
	}, metav1.UpdateOptions{})
	harness.Check(w.t, err)
}

// rotate gives a new bundle to some replicas.
func (w *world) rotate(replicas ...*replica) {
	w.bundle = w.newBundle()
	for _, r := range replicas {
		harness.ReplaceFile(w.t, r.bundleFile, w.bundle)
	}
}

// roles waits until exactly one replica leads, and both are ready.
func (w *world) roles() (leader, standby *replica) {
	harness.Eventually(w.t, "one leader and one standby", func() (err error) {
		leader, standby, err = w.currentRoles()
		return err
	})
	return leader, standby
}

func (w *world) currentRoles() (leader, standby *replica, err error) {
	for _, r := range w.replicas {
		if r.Exited() {
			w.t.Fatalf("promise 6: %s exited by itself", r.name)
		}
		if _, err := harness.Get(w.t.Context(), r.URL+"/readyz"); err != nil {
			return nil, nil, err
		}
		if r.leads() {
			leader = r
		} else {
			standby = r
		}
	}
	if leader == nil || standby == nil {
		return nil, nil, errors.New("both replicas have the same role")
	}
	return leader, standby, nil
}

func (w *world) each(do func(*replica)) {
	for _, r := range w.replicas {
		do(r)
	}
}
