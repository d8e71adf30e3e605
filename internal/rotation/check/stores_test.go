package check

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestStoredKubeconfigsForThisClusterMustTrustTheNewCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		home, _ := f.withHome()
		store := func(ca string) {
			f.Put(secret("deployer", "config", kubeconfigWith(ca)))
			f.Put(written("a", "tool", map[string]string{"config": kubeconfigWith(ca)}))
			home.Put(secret("edge", "value", kubeconfigWith(ca)))
		}
		f.Put(secret("elsewhere", "config", kubeconfigWith(testcert.NewCA(t, "other").PEM)))
		store(f.old.PEM)
		f.expect("stored-kubeconfigs blocked: a/deployer, config a/edge at home, value a/tool (ConfigMap), config")
		store(f.both())
		f.expect()
		home.Fail("list", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")))
		f.expect("stored-kubeconfigs unknown: stored-kubeconfigs")
	})
}

func TestACABundleWithTheOldCANeedsTheNewCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		hook := func(name, ca string) admissionv1.ValidatingWebhook {
			return admissionv1.ValidatingWebhook{Name: name, ClientConfig: admissionv1.WebhookClientConfig{CABundle: []byte(ca)}}
		}
		f.Put(&admissionv1.ValidatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: "policy"},
			Webhooks: []admissionv1.ValidatingWebhook{
				hook("old", f.old.PEM), hook("both", f.both()), hook("own", testcert.NewCA(t, "own").PEM),
			},
		})
		f.expect("ca-bundles blocked: validatingwebhookconfigurations/policy, old")
	})
}

func TestAnotherClustersKubeconfigFileIsNoOffender(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		other := testcert.NewCA(t, "other").PEM
		f.question.KubeconfigFiles = []string{testcert.File(t, kubeconfigWith(other))}
		f.expectWarning(f.expect(), "another cluster")

		path := testcert.File(t, kubeconfigFor(ownAddress, other, ""))
		f.question.KubeconfigFiles = []string{path}
		f.expect("kubeconfig-files blocked: " + path)
	})
}

// issue stores an issued kubeconfig at home, and its anchor in the cluster.
func (f *fixture) issue(home *fakeapi.Server, anchor issued.Anchor, format, ca string) *corev1.Secret {
	anchor.Request = cache.NewObjectName("gitops", format)
	request := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace:   "gitops",
		Name:        format,
		Labels:      map[string]string{issued.RequestLabel: "true"},
		Annotations: map[string]string{issued.FormatAnnotation: format, issued.AnchorAnnotation: anchor.Name().String()},
	}}
	credential := issued.Credential{Name: "edge", Server: "https://edge.invalid", CA: ca, Token: "token"}
	expect.NoError(f.t, issued.LayoutOf(request).Put(request, credential))
	f.Put(anchor.Secret())
	home.Put(request)
	return request
}

func TestIssuedKubeconfigsMustTrustTheNewCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		home, anchor := f.withHome()
		f.issue(home, anchor, "argocd", f.old.PEM)
		f.issue(home, anchor, "kubeconfig", f.old.PEM)
		f.expect("issued-kubeconfigs blocked: gitops/argocd gitops/kubeconfig")
		f.issue(home, anchor, "argocd", f.both())
		request := f.issue(home, anchor, "kubeconfig", f.both())
		f.expect()
		home.Remove(request)
		report := f.expect("issued-kubeconfigs unknown: gitops/kubeconfig")
		f.expectText(report, "issued-kubeconfigs", "no longer has", "delete the anchor")
	})
}

func TestAnAnchorOfAnotherHomeIsNotToBeDeleted(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		home, anchor := f.withHome()
		f.issue(home, anchor, "kubeconfig", f.both())
		f.clients.Home.Guessed = true
		f.expect()

		unrelated, _ := f.withHome()
		f.clients.Home.Guessed = true
		report := f.expect("issued-kubeconfigs unknown: gitops/kubeconfig")
		f.expectText(report, "issued-kubeconfigs", "is not at this home", string(anchor.Home))
		expect.Equal(t, "advises deleting", strings.Contains(fmt.Sprint(report), "delete"), false)
		expect.Equal(t, "reads of a cluster that is no home", len(unrelated.Requests("secrets", "get", "list")), 0)
	})
}
