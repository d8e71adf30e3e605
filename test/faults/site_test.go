package faults

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/test/harness"
)

// site is a cluster that replicas act on, with a churn of objects and a witness.
type site struct {
	*harness.Cluster
	t         *testing.T
	link      *link
	witness   *witness
	stopChurn func()
	// tenants are namespaces that no fault is aimed at.
	tenants []string
	// bundle is what every namespace should come to hold.
	bundle []byte
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{Cluster: harness.StartCluster(t, harness.ClusterOptions{}), t: t}
	s.PutConfigMap(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: kubeSystem, Name: harness.TrackingConfigMap},
		Data:       map[string]string{"since": trackingDate},
	})
	for range tenants {
		s.tenants = append(s.tenants, s.Namespace(t))
	}
	s.witness, s.link = startWitness(t, s.Client), newLink(t, s.Cluster)
	s.bundle = s.newBundle()
	return s
}

// newBundle returns a bundle that the witness will accept as configured.
func (s *site) newBundle() []byte {
	bundle := harness.Bundle(s.CA, harness.NewCA(s.t, "next"))
	s.witness.allow(bundle)
	return bundle
}

// awaitRollout returns when some tenants, and probably not all, hold the newest bundle.
func (s *site) awaitRollout() {
	harness.Eventually(s.t, "the rollout to get going", func() error { return harness.AtLeast(s.witness.holding(s.bundle), 4) })
}

// awaitTenants returns when as many namespaces as there are tenants hold the newest bundle.
func (s *site) awaitTenants() {
	harness.Eventually(s.t, "the rollout", func() error { return harness.AtLeast(s.witness.holding(s.bundle), tenants) })
}

// settle ends the churn, and waits for converged.
func (s *site) settle(deadline time.Time, converged func() error) {
	s.stopChurn()
	// A last token shows that the cleaner, the witness and the audit log have all caught up.
	var last *corev1.Secret
	harness.Eventually(s.t, "the chance to create a token", func() (err error) {
		last, err = s.Client.CoreV1().Secrets(kubeSystem).Create(s.t.Context(), newToken(time.Second), metav1.CreateOptions{})
		return err
	})
	harness.EventuallyWithin(s.t, time.Until(deadline), "promise 6: convergence", func() error {
		deletions, _ := s.witness.testimony()
		if !slices.ContainsFunc(deletions, func(d deletion) bool { return d.secret.UID == last.UID }) {
			return errors.New("the last token has not been seen to go")
		}
		return converged()
	})
	s.WaitForRequest(s.t, harness.Query{Verb: "delete", Name: last.Name, Code: http.StatusOK})
}

// breaches are those of promises 1 to 4 by the given users.
func (s *site) breaches(replicas sets.Set[string]) []string {
	deletions, breaches := s.witness.testimony()
	writes := slices.DeleteFunc(s.Requests(s.t, harness.Query{WritesOnly: true}), func(r harness.Request) bool {
		return r.Response.Code/100 != 2 || strings.Contains(r.UserAgent, "kubeconfig-issuer") // Promise 8 judges those.
	})
	return slices.Concat(breaches, wrongDeletions(deletions, writes, replicas), undoneWrites(writes, replicas))
}

// inOrder fails while a namespace lacks the bundle, or a short-lived token is left. It is for after the churn.
func (s *site) inOrder() error { return s.inOrderUpTo(time.Now().Add(time.Minute)) }

// keepsUp is inOrder for while the churn goes on, and so nearly always has some token that is about to expire.
func (s *site) keepsUp() error { return s.inOrderUpTo(time.Now()) }

func (s *site) inOrderUpTo(due time.Time) error {
	ctx, core := s.t.Context(), s.Client.CoreV1()
	namespaces, namespacesErr := core.Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Active"})
	configMaps, configMapsErr := core.ConfigMaps("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + harness.RootCAConfigMap})
	tokens, tokensErr := core.Secrets(kubeSystem).List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	if err := errors.Join(namespacesErr, configMapsErr, tokensErr); err != nil {
		return err
	}
	for _, namespace := range namespaces.Items {
		if !slices.ContainsFunc(configMaps.Items, func(c corev1.ConfigMap) bool {
			return c.Namespace == namespace.Name && c.Data["ca.crt"] == string(s.bundle)
		}) {
			return fmt.Errorf("%s lacks the bundle", namespace.Name)
		}
	}
	for _, token := range tokens.Items {
		if expiry(&token).Before(due) {
			return fmt.Errorf("%s is due, and still there", token.Name)
		}
	}
	return nil
}
