package e2e

import (
	"errors"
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/test/harness"
)

const trackingSinceMetric = "credkeeper_legacy_token_tracking_since_timestamp_seconds"

// waitForTrackingFromToday returns the ConfigMap once credkeeper has dated it.
func (s *site) waitForTrackingFromToday(t *testing.T) *corev1.ConfigMap {
	t.Helper()
	var tracking *corev1.ConfigMap
	var since time.Time
	harness.Eventually(t, "a tracking date", func() (err error) {
		if tracking, err = s.Client.CoreV1().ConfigMaps(kubeSystem).Get(t.Context(), harness.TrackingConfigMap, metav1.GetOptions{}); err != nil {
			return err
		}
		since, err = time.Parse(time.DateOnly, tracking.Data["since"])
		return err
	})
	// Midnight may have passed since the write.
	assert.WithinRange(t, since, time.Now().Add(-24*time.Hour-5*time.Minute), time.Now())
	assert.Contains(t, harness.Managers(tracking), "credkeeper")
	return tracking
}

// keepAPIServerFromTracking denies kube-apiserver's own writes to the
// ConfigMap, so that whatever mends it can only be credkeeper.
func (s *site) keepAPIServerFromTracking(t *testing.T) {
	t.Helper()
	const apiServerUser = "system:apiserver"
	admission, meta := s.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: "hands-off"}
	_, err := admission.ValidatingAdmissionPolicies().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
				ResourceNames: []string{harness.TrackingConfigMap},
				RuleWithOperations: admissionv1.RuleWithOperations{
					Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
				},
			}}},
			Validations: []admissionv1.Validation{{Expression: "request.userInfo.username != '" + apiServerUser + "'"}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	asAPIServer, err := kubernetes.NewForConfig(s.User(t, apiServerUser, "system:masters"))
	require.NoError(t, err)
	harness.Eventually(t, "the policy to take effect", func() error {
		dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := asAPIServer.CoreV1().ConfigMaps(kubeSystem).Create(t.Context(), configMap(kubeSystem, harness.TrackingConfigMap, nil), dryRun)
		if apierrors.IsInvalid(err) {
			return nil
		}
		return errors.Join(errors.New("not denied yet"), err)
	})
}

// Depends on the version: the API server keeps the same ConfigMap.
func TestLegacyTracking(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.DeleteConfigMap(t, kubeSystem, harness.TrackingConfigMap)
	s.keepAPIServerFromTracking(t)
	put := func(t *testing.T, data map[string]string) {
		t.Helper()
		s.PutConfigMap(t, configMap(kubeSystem, harness.TrackingConfigMap, data))
	}
	var creates atomic.Int32
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/configmaps") && creates.Add(1) == 1 {
			http.Error(w, "storage is away", http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	})
	d := s.start(t, controllers(legacyTracking))

	t.Run("is created at start though the first try fails", func(t *testing.T) {
		s.waitForTrackingFromToday(t)
		assert.EqualValues(t, 2, creates.Load())
		watch := s.waitForRequest(t, harness.Query{Verb: "watch", Resource: "configmaps"})
		assert.Equal(t, harness.TrackingConfigMap, watch.Object.Name)
	})
	t.Run("a valid date stays", func(t *testing.T) {
		since := time.Date(2021, time.March, 4, 0, 0, 0, 0, time.UTC)
		put(t, map[string]string{"since": since.Format(time.DateOnly)})
		d.WaitForMetric(t, float64(since.Unix()), trackingSinceMetric)
		assert.Empty(t, s.requests(t, harness.Query{Verb: "update", Resource: "configmaps"}))
	})
	for name, data := range map[string]map[string]string{
		"an unreadable date is mended": {"since": "last week", "other": "kept"},
		"a missing date is mended":     {"other": "kept"},
	} {
		t.Run(name, func(t *testing.T) {
			put(t, data)
			assert.Equal(t, "kept", s.waitForTrackingFromToday(t).Data["other"])
		})
	}
	t.Run("is not created twice in half an hour", func(t *testing.T) {
		s.DeleteConfigMap(t, kubeSystem, harness.TrackingConfigMap)
		harness.Consistently(t, 2*time.Second, "no further create", func() error { return harness.Equal(creates.Load(), 2) })
	})
	t.Run("is never deleted", func(t *testing.T) {
		put(t, map[string]string{"since": "2021-03-04"})
		require.Zero(t, d.Stop(t))
		s.startCleaner(t)
		s.expectCleaning(t)
		s.WaitForConfigMap(t, kubeSystem, harness.TrackingConfigMap, "since", "2021-03-04")
	})
}
