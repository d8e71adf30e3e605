package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const leaderMetric = "leader_election_master_status"

func (s *site) leaseHolder(t *testing.T) string {
	t.Helper()
	lease, err := s.Client.CoordinationV1().Leases(s.namespace).Get(t.Context(), "credkeeper", metav1.GetOptions{})
	require.NoError(t, err)
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

func TestHelpAndVersion(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{"--help": `(?s)flags:\n.*flags:\n.*--logging-format`, "--version": `^credkeeper \S+`} {
		p := harness.StartProcess(t, harness.Binary(t), []string{flag}, nil)
		assert.Zero(t, p.Wait(t))
		assert.Regexp(t, want, p.Log(t))
	}
}

func TestBadFlagsAreReportedTogether(t *testing.T) {
	t.Parallel()
	bad := []string{
		"--controllers=token-cleanser",
		"--concurrent-root-ca-syncs=0",
		"--token-cleaner-grace-period=-1s",
		"--prometheus-token-secret=no-namespace",
		"--leader-elect-renew-deadline=1h",
	}
	output := inNamespace(t).refusal(t, bad...)
	for _, arg := range bad {
		flag, _, _ := strings.Cut(arg, "=")
		assert.Contains(t, output, flag)
	}
	for _, valid := range []string{tokenCleaner, rootCAPublisher, legacyTracking, prometheusToken} {
		assert.Contains(t, output, valid)
	}
}

func TestANamedControllerMustApply(t *testing.T) {
	t.Parallel()
	for controller, mend := range map[string]string{"prometheus-token": "--prometheus-url", "legacy-token-tracking": "--target-namespace"} {
		assert.Contains(t, inNamespace(t).refusal(t, "--controllers="+controller), mend)
	}
}

func TestControllersAreChosenByAlias(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d := s.start(t, "--controllers=*,-root-ca-cert-publisher")
	s.expectCleaning(t)
	assert.Empty(t, s.requests(t, harness.Query{Resource: "configmaps"}))
	d.WaitForLog(t, s.URL)
	d.WaitForLog(t, "Controller is on", tokenCleaner)
	d.WaitForLog(t, "Controller is off", rootCAPublisher, "--controllers turns it off")
	d.WaitForLog(t, "Controller is off", prometheusToken, "--prometheus-url")
	d.WaitForLog(t, "Controller is off", legacyTracking, "--target-namespace")
}

func TestHealthAndMetricsAreServed(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d := s.startCleaner(t)
	s.expectCleaning(t)
	for _, path := range []string{"/healthz", "/livez", "/readyz"} {
		_, err := harness.Get(t.Context(), d.URL+path)
		require.NoError(t, err, path)
	}
	for _, metric := range []string{"workqueue_adds_total", "rest_client_requests_total", leaderMetric} {
		d.WaitForMetricAtLeast(t, 1, metric)
	}
}

func TestSIGTERMHandsOverTheLease(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	// No test waits this long, so only a release can let the standby in.
	const longLease = "--leader-elect-lease-duration=1h"
	leader := s.startCleaner(t, longLease)
	leader.WaitForMetric(t, 1, leaderMetric)
	standby := s.startCleaner(t, longLease)

	token := s.expectCleaning(t)
	leader.WaitForLog(t, token.Name)
	assert.Empty(t, standby.LogLines(t, token.Name))

	require.Zero(t, leader.Stop(t))
	standby.WaitForLog(t, s.expectCleaning(t).Name)
	assert.NotEmpty(t, s.leaseHolder(t))
	require.Zero(t, standby.Stop(t))
	assert.Empty(t, s.leaseHolder(t))
}

func TestLeaderElectionCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d := s.startCleaner(t, "--leader-elect=false")
	s.expectCleaning(t)
	assert.Zero(t, d.Stop(t))
	assert.Empty(t, s.requests(t, harness.Query{Resource: "leases"}))
}

func TestWritesAreProtobuf(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet {
			assert.Equal(t, "application/vnd.kubernetes.protobuf", r.Header.Get("Content-Type"), "%s %s", r.Method, r.URL)
		}
		next.ServeHTTP(w, r)
	})
	s.start(t, controllers("*"))
	s.expectCleaning(t)
	s.WaitForRootCA(t, s.namespace, s.CA.PEM)
}
