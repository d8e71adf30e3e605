package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestRootCAReportsThatItMayNotReadNamespaces(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.useServiceAccount(t, "", harness.Rule("namespaces", "list", "watch"))
	d := s.start(t, controllers(rootCAPublisher), "--target-disable-cache")
	s.waitForWarning(t, d, kubeSystem, "RootCAForbidden", "cannot get resource", "namespaces")
	d.WaitForMetricAtLeast(t, 1, "credkeeper_controller_syncs_total", "result=error")

	system, err := s.Client.CoreV1().Namespaces().Get(t.Context(), kubeSystem, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, system.UID, s.events(t, kubeSystem, "RootCAForbidden")[0].InvolvedObject.UID)
	s.Grant(t, s.user, "", harness.Rule("namespaces", "get"))
	s.waitForRootCAEverywhere(t, s.CA.PEM)
}

// Depends on the version: admission chooses how it refuses a missing namespace.
func TestRootCAFillsATargetNamespaceThatIsCreatedLater(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared, "late-"+rand.String(8))
	d := s.start(t, controllers(rootCAPublisher), "--target-namespace="+s.namespace, "--leader-elect=false")
	namespaces := s.Client.CoreV1().Namespaces()
	for range 2 {
		d.WaitForMetric(t, 1, namespacesMetric, "state=behind")
		_, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}, metav1.CreateOptions{})
		require.NoError(t, err)
		s.WaitForRootCA(t, s.namespace, s.CA.PEM)
		d.WaitForMetric(t, 1, namespacesMetric, "state=current")

		// This does the work of the namespace controller, which does not run here.
		require.NoError(t, namespaces.Delete(t.Context(), s.namespace, metav1.DeleteOptions{}))
		terminating, err := namespaces.Get(t.Context(), s.namespace, metav1.GetOptions{})
		require.NoError(t, err)
		terminating.Spec.Finalizers = nil
		_, err = namespaces.Finalize(t.Context(), terminating, metav1.UpdateOptions{})
		require.NoError(t, err)
		harness.Eventually(t, "admission to see that the namespace is gone", func() error {
			_, err := s.Client.CoreV1().ConfigMaps(s.namespace).Create(t.Context(), configMap(s.namespace, "probe", nil), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return harness.Equal(err != nil, true)
		})
		s.DeleteConfigMap(t, s.namespace, harness.RootCAConfigMap)
	}
}

func TestRootCATakesUpACAThatIsAddedToTheKubeconfig(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	path := harness.Kubeconfig(t, s.config)
	file, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	file.Clusters["default"].CertificateAuthorityData, file.Clusters["default"].InsecureSkipTLSVerify = nil, true
	require.NoError(t, clientcmd.WriteToFile(*file, path))
	d := s.start(t, controllers(rootCAPublisher), "--kubeconfig="+path)
	s.waitForWarning(t, d, s.namespace, "RootCAUnknown")

	require.NoError(t, os.Rename(harness.Kubeconfig(t, s.config), path))
	s.WaitForRootCA(t, s.namespace, s.CA.PEM)
}

// mutateConfigMaps installs a webhook that puts content in each ConfigMap that is written to a namespace.
func (s *site) mutateConfigMaps(t *testing.T, namespace string, content []byte) (remove func()) {
	t.Helper()
	server := s.CA.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if assert.NoError(t, json.NewDecoder(r.Body).Decode(&review)) {
			review.Response = &admissionv1.AdmissionResponse{
				UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
				Patch: fmt.Appendf(nil, `[{"op": "add", "path": "/data", "value": {"ca.crt": %q}}]`, content),
			}
			assert.NoError(t, json.NewEncoder(w).Encode(review))
		}
	}))
	webhooks := s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	_, err := webhooks.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name:                    "mutate.example.com",
			ClientConfig:            registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: s.CA.PEM},
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	harness.Eventually(t, "the webhook to be called", func() error {
		probe, err := s.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), configMap(namespace, "probe", nil), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		return harness.Equal(len(probe.Data), 1)
	})
	return func() { require.NoError(t, webhooks.Delete(t.Context(), namespace, metav1.DeleteOptions{})) }
}

func TestRootCAReportsAWebhookThatAltersItsWrite(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	altered := s.PutConfigMap(t, rootCA(s.Namespace(t), s.CA.PEM))
	remove := s.mutateConfigMaps(t, altered.Namespace, s.CA.PEM)
	bundle, _ := s.newBundle(t)
	d, _ := s.publish(t, bundle)

	s.waitForWarning(t, d, altered.Namespace, "RootCABlocked", "mutating admission")
	assert.Equal(t, altered.UID, s.events(t, altered.Namespace, "RootCABlocked")[0].InvolvedObject.UID)
	d.WaitForMetric(t, 1, namespacesMetric, "state=blocked")
	remove()
	s.waitForRootCAEverywhere(t, bundle)
	d.WaitForMetric(t, 0, namespacesMetric, "state=blocked")
}
