package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	lastUsedLabel     = "kubernetes.io/legacy-token-last-used"
	invalidSinceLabel = "kubernetes.io/legacy-token-invalid-since"
)

type legacyRow struct {
	Name, LastUsed, InvalidSince, EarliestInvalidation, Exempt string
	Pods                                                       []string
}

// legacyTokens returns the report's rows by the Secret's name.
func (s *site) legacyTokens(t *testing.T, args ...string) map[string]legacyRow {
	t.Helper()
	var report struct{ Tokens []legacyRow }
	require.NoError(t, json.Unmarshal([]byte(s.output(t, 0, s.config, append([]string{"legacy-tokens", "-o=json"}, args...)...)), &report))
	rows := map[string]legacyRow{}
	for _, row := range report.Tokens {
		rows[row.Name] = row
	}
	return rows
}

// Depends on the version: the forecast must follow KCM's rules.
func TestLegacyReportAgreesWithKCMsCleaner(t *testing.T) {
	t.Parallel()
	const period = "--legacy-service-account-token-clean-up-period=1ms"
	s := inOwnCluster(t)
	// A day that is still ahead if midnight passes during the test.
	recently := time.Now().UTC().Add(10 * time.Minute)
	cases := map[string]struct{ lastUsed, exempt string }{
		"unused":     {},
		"stale":      {lastUsed: "2021-01-01"},
		"recent":     {lastUsed: recently.Format(time.DateOnly)},
		"unreadable": {lastUsed: "yesterday", exempt: "unreadable-last-use"},
		"mounted":    {exempt: "used-by-pods"},
		"in-env":     {exempt: "used-by-pods"},
		"manual":     {exempt: "made-by-hand"},
		"orphan":     {exempt: "no-service-account"},
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
	for name, c := range cases {
		secret := harness.LegacySecret(s.namespace, name, "app")
		if name == "orphan" {
			secret.Annotations[corev1.ServiceAccountNameKey] = "gone"
		}
		if name != "manual" {
			account.Secrets = append(account.Secrets, corev1.ObjectReference{Name: name})
		}
		if c.lastUsed != "" {
			secret.Labels = map[string]string{lastUsedLabel: c.lastUsed}
		}
		s.PutSecret(t, secret)
	}
	_, err := s.Client.CoreV1().ServiceAccounts(s.namespace).Create(t.Context(), account, metav1.CreateOptions{})
	require.NoError(t, err)
	s.createPodUsing(t, "mounted", "in-env")
	s.PutConfigMap(t, configMap(kubeSystem, harness.TrackingConfigMap, map[string]string{"since": "2020-01-01"}))

	forecast := s.legacyTokens(t, period)
	require.Len(t, forecast, len(cases))
	assert.Equal(t, []string{"consumer"}, forecast["in-env"].Pods)
	assert.Equal(t, recently.AddDate(0, 0, 1).Format(time.DateOnly), forecast["recent"].EarliestInvalidation)
	assert.Contains(t, s.output(t, 0, s.config, "legacy-tokens"), "not since 2020-01-01")
	var due []string
	for name, row := range forecast {
		assert.Equal(t, cases[name].exempt, row.Exempt, name)
		if row.Exempt == "" && row.EarliestInvalidation <= time.Now().UTC().Format(time.DateOnly) {
			due = append(due, name)
		}
	}
	require.ElementsMatch(t, []string{"unused", "stale"}, due)

	s.StartKCM(t, "--controllers=legacy-serviceaccount-token-cleaner-controller", period)
	invalidations := func() error {
		labelled, err := s.Client.CoreV1().Secrets(s.namespace).List(t.Context(), metav1.ListOptions{LabelSelector: invalidSinceLabel})
		require.NoError(t, err)
		return harness.Equal(len(labelled.Items), len(due))
	}
	harness.Eventually(t, "KCM's invalidations", invalidations)
	harness.Consistently(t, time.Second, "no further invalidation", invalidations)
	after := s.legacyTokens(t, period)
	for _, name := range due {
		assert.NotEmpty(t, after[name].InvalidSince, name)
		assert.Equal(t, "already-invalid", after[name].Exempt, name)
	}
}

func (s *site) createPodUsing(t *testing.T, asVolume, asEnvironment string) {
	t.Helper()
	source := corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: asEnvironment}}}
	_, err := s.Client.CoreV1().Pods(s.namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "consumer"},
		Spec: corev1.PodSpec{
			ServiceAccountName: "app",
			Containers:         []corev1.Container{{Name: "app", Image: "app", EnvFrom: []corev1.EnvFromSource{source}}},
			Volumes:            []corev1.Volume{{Name: "token", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: asVolume}}}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func TestLegacyReportReadsOnlyMetadataAndPrintsItSafely(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.PutSecret(t, harness.LegacySecret(s.namespace, "odd", "app\x1b[2J"))
	var lists atomic.Int32
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		assert.Equal(t, http.MethodGet, r.Method)
		switch {
		case strings.HasSuffix(r.URL.Path, harness.TrackingConfigMap):
			// The API server would soon restore a ConfigMap that was really deleted.
			http.NotFound(w, r)
			return
		case strings.Contains(r.URL.Path, "/secrets"):
			lists.Add(1)
			preferred, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
			assert.Contains(t, preferred, "as=PartialObjectMetadataList")
			assert.NotEmpty(t, r.URL.Query().Get("limit"))
			assert.Contains(t, r.URL.Path, s.namespace)
		}
		next.ServeHTTP(w, r)
	})
	table := s.output(t, 0, s.config, "legacy-tokens", "-n", s.namespace)
	assert.Regexp(t, `odd .*\(gone\) .*tracking is off`, table)
	assert.NotContains(t, table, "\x1b")
	assert.Positive(t, lists.Load())
}

func TestLegacyReportTakesKubectlsHabits(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	mine := harness.LegacySecret(s.namespace, "mine", "app")
	mine.Labels = map[string]string{invalidSinceLabel: "revoked"}
	s.PutSecret(t, mine)
	assert.Equal(t, "already-invalid", s.legacyTokens(t, "-A", "-n", "ignored")["mine"].Exempt)
	assert.Contains(t, s.output(t, 1, s.config, "legacy-tokens", "-n", "typo"), `there is no namespace "typo"`)
	assert.Contains(t, s.output(t, 0, s.config, "legacy-tokens", "-n", s.Namespace(t)), "There are no legacy tokens.")

	tenant, auditor := s.user+"-tenant", s.user+"-auditor"
	lists := []rbacv1.PolicyRule{harness.Rule("secrets", "list"), harness.Rule("serviceaccounts", "list"), harness.Rule("pods", "list")}
	s.Grant(t, auditor, "", lists[:2]...)
	assert.Contains(t, s.output(t, 1, s.User(t, auditor), "legacy-tokens"), "pods is forbidden", "only Secrets that cannot be listed narrow the search")
	unsure := s.output(t, 0, s.User(t, auditor), "legacy-tokens", "-n", "typo")
	assert.Contains(t, unsure, "check its spelling")
	assert.NotContains(t, unsure, "There are no legacy tokens")

	s.Grant(t, tenant, s.namespace, lists...)
	assert.Contains(t, s.output(t, 1, s.User(t, tenant), "legacy-tokens", "-A"), "forbidden")
	kubeconfig := editedKubeconfig(t, s.User(t, tenant), func(c *clientcmdapi.Config) { c.Contexts["default"].Namespace = s.namespace })
	p := harness.StartProcess(t, harness.Binary(t), []string{"legacy-tokens", "--kubeconfig=" + harness.WriteFile(t, "kubeconfig", kubeconfig)}, nil)
	require.Zero(t, p.Wait(t))
	assert.Regexp(t, "(?s)mine.*only the namespace "+s.namespace, p.Log(t))
}
