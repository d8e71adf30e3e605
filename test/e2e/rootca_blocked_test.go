package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

func immutable(configMap *corev1.ConfigMap) *corev1.ConfigMap {
	configMap.Immutable = new(true)
	return configMap
}

// waitUntilConfigMapsAreRefused waits for admission's caches to catch up.
func (s *site) waitUntilConfigMapsAreRefused(t *testing.T, namespace string) {
	t.Helper()
	harness.Eventually(t, "admission to refuse ConfigMaps", func() error {
		_, err := s.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), configMap(namespace, "probe", nil), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return harness.Equal(apierrors.IsForbidden(err) || apierrors.IsInvalid(err), true)
	})
}

// fillQuota also sets the status, which is what admission reads and no controller here keeps.
func (s *site) fillQuota(t *testing.T, namespace string) (mend func()) {
	t.Helper()
	quotas, none := s.Client.CoreV1().ResourceQuotas(namespace), corev1.ResourceList{corev1.ResourceConfigMaps: resource.MustParse("0")}
	quota, err := quotas.Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "full"}, Spec: corev1.ResourceQuotaSpec{Hard: none},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none}
	_, err = quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
	require.NoError(t, err)
	s.waitUntilConfigMapsAreRefused(t, namespace)
	return func() { require.NoError(t, quotas.Delete(t.Context(), quota.Name, metav1.DeleteOptions{})) }
}

func (s *site) denyConfigMaps(t *testing.T, namespace string) (mend func()) {
	t.Helper()
	admission, meta := s.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: namespace}
	_, err := admission.ValidatingAdmissionPolicies().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
				ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
					Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
				}}},
			},
			Validations: []admissionv1.Validation{{Expression: "false", Message: "a change freeze"}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	bindings := admission.ValidatingAdmissionPolicyBindings()
	_, err = bindings.Create(t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	s.waitUntilConfigMapsAreRefused(t, namespace)
	return func() { require.NoError(t, bindings.Delete(t.Context(), meta.Name, metav1.DeleteOptions{})) }
}

// Depends on the version: admission chooses the status and the words of a refusal.
func TestRootCABlockedNamespacesBlockNoOther(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	full, denied := s.Namespace(t), s.Namespace(t)
	s.PutConfigMap(t, immutable(rootCA(kubeSystem, s.CA.PEM)))
	s.PutConfigMap(t, rootCA(denied, s.CA.PEM))
	free := s.PutConfigMap(t, rootCA(s.Namespace(t), s.CA.PEM)).Namespace
	mendQuota, mendPolicy := s.fillQuota(t, full), s.denyConfigMaps(t, denied)
	causes := map[string]string{kubeSystem: "immutable", full: "exceeded quota", denied: "a change freeze"}

	bundle, _ := s.newBundle(t)
	d, _ := s.publish(t, bundle)
	s.WaitForRootCA(t, free, bundle)
	for namespace, cause := range causes {
		s.waitForWarning(t, d, namespace, "RootCABlocked", cause)
	}
	d.WaitForMetric(t, 3, namespacesMetric, "state=blocked")
	d.WaitForMetric(t, 0, namespacesMetric, "state=behind")
	harness.Consistently(t, canaryPeriod, "no hot loop", func() error {
		return harness.AtMost(len(s.rootCAWrites(t, full))+len(s.rootCAWrites(t, denied)), 8)
	})
	canary, rest := s.rootCAWrites(t, metav1.NamespacePublic), s.rootCAWrites(t, free)
	assert.GreaterOrEqual(t, rest[0].Received.Sub(canary[0].Received), canaryPeriod, "the canary should move to the next namespace")

	mendQuota()
	mendPolicy()
	s.DeleteConfigMap(t, kubeSystem, harness.RootCAConfigMap)
	mended := time.Now()
	s.waitForRootCAEverywhere(t, bundle)
	t.Logf("recovered after %v", time.Since(mended))
	assert.Less(t, time.Since(mended), 30*time.Second)
	d.WaitForMetric(t, 0, namespacesMetric, "state=blocked")
	for namespace := range causes {
		assert.Len(t, s.events(t, namespace, "RootCABlocked"), 1, namespace)
	}
}

// Depends on the version: the server chooses how it refuses an update and a dry run.
func TestRootCAReplacesAnImmutableConfigMap(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	old := immutable(rootCA(s.namespace, s.CA.PEM))
	old.Labels = map[string]string{"team": "blue"}
	old = s.PutConfigMap(t, old)
	// A slow create gives the workers every chance to act on the delete before it.
	var slowed atomic.Bool
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/configmaps") && !r.URL.Query().Has("dryRun") && !slowed.Swap(true) {
			time.Sleep(time.Second)
		}
		next.ServeHTTP(w, r)
	})
	bundle, _ := s.newBundle(t)
	s.publish(t, bundle, "--root-ca-replace-immutable")

	replaced := s.WaitForRootCA(t, s.namespace, bundle)
	assert.NotEqual(t, old.UID, replaced.UID)
	assert.Equal(t, old.Labels, replaced.Labels)
	assert.Nil(t, replaced.Immutable)
	assert.Contains(t, s.output(t, 1, s.Admin(t), "check-rotation", "--new-ca="+harness.WriteFile(t, "ca.crt", bundle), "--before=switch", "--settle=0"),
		s.namespace+": its ConfigMap was immutable")
}

// Depends on the version: a dry run must meet the quota before the existing object.
func TestRootCADeletesNothingThatItCouldNotRecreate(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	old := s.PutConfigMap(t, immutable(rootCA(s.namespace, s.CA.PEM)))
	s.fillQuota(t, s.namespace)
	bundle, _ := s.newBundle(t)
	d, _ := s.publish(t, bundle, "--root-ca-replace-immutable")

	s.waitForWarning(t, d, s.namespace, "RootCABlocked", "exceeded quota")
	assert.Equal(t, old.UID, s.publishedIn(t, s.namespace).UID)
}
