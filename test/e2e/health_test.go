package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// waitUntilUnready waits for /readyz to fail in check, for a cause that holds all of parts.
func waitUntilUnready(t *testing.T, d *harness.Daemon, check string, parts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to fail with %q", check, parts), func() error {
		report, err := harness.Get(t.Context(), d.URL+"/readyz")
		if err == nil {
			return errors.New("the daemon is ready")
		}
		_, rest, failed := strings.Cut(report, "[-]"+check+" failed: ")
		cause, _, _ := strings.Cut(rest, "\n")
		for _, part := range parts {
			failed = failed && strings.Contains(cause, part)
		}
		if !failed {
			return err
		}
		return nil
	})
}

func page(t *testing.T, d *harness.Daemon, path string) string {
	t.Helper()
	body, err := harness.Get(t.Context(), d.URL+path)
	require.NoError(t, err, path)
	return body
}

func expectAlive(t *testing.T, d *harness.Daemon) {
	t.Helper()
	assert.Equal(t, "ok", page(t, d, "/livez"))
}

func TestHealthFollowsKubernetesConventions(t *testing.T) {
	t.Parallel()
	d := inNamespace(t).start(t, "--controllers=tokencleaner,root-ca-cert-publisher")
	d.WaitUntilReady(t)
	for _, endpoint := range []string{"healthz", "livez", "readyz"} {
		path := "/" + endpoint
		assert.Equal(t, "ok", page(t, d, path))
		verbose := page(t, d, path+"?verbose")
		assert.Contains(t, verbose, endpoint+" check passed")
		for _, check := range []string{"ping", "leaderElection", tokenCleaner, rootCAPublisher} {
			assert.Contains(t, verbose, "[+]"+check+" ok\n")
			assert.Equal(t, "ok", page(t, d, path+"/"+check))
		}
		assert.Contains(t, page(t, d, path+"?verbose&exclude="+tokenCleaner), "[+]"+tokenCleaner+" excluded: ok\n")
		_, err := harness.Get(t.Context(), d.URL+path+"/"+legacyTracking)
		assert.ErrorContains(t, err, "404", "a controller that is off has no check")
	}
}

// Depends on the version: a refused list is streamed on some servers, and paged on others.
func TestReadinessNamesWhatIsForbiddenAndRecovers(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.user = "reader-of-" + s.namespace
	s.config = s.User(t, s.user)
	s.Grant(t, s.user, s.namespace, harness.Rule("leases.coordination.k8s.io", "get", "list", "watch", "create", "update"))
	d := s.start(t, controllers(tokenCleaner))

	waitUntilUnready(t, d, tokenCleaner, `cannot list resource "secrets"`)
	expectAlive(t, d)
	harness.Eventually(t, "readiness without the cleaner", func() error {
		_, err := harness.Get(t.Context(), d.URL+"/readyz?exclude="+tokenCleaner)
		return err
	})

	s.Grant(t, s.user, s.namespace, harness.Rule("secrets", "list"))
	waitUntilUnready(t, d, tokenCleaner, `cannot watch resource "secrets"`)

	s.Grant(t, s.user, s.namespace, harness.Rule("secrets", "watch", "delete"), harness.Rule("events", "create"))
	d.WaitUntilReady(t)
	s.expectCleaning(t)
}

func TestReadinessWaitsForThePrometheusToken(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	prometheus := []string{"--prometheus-url=" + s.CA.Serve(t, &listener{}).URL}
	d := s.startProber(t, prometheus, "--prometheus-token-secret="+s.namespace+"/"+prometheusSecret)
	waitUntilUnready(t, d, prometheusToken, prometheusSecret)
	expectAlive(t, d)
	s.putPrometheusToken(t, "any")
	d.WaitUntilReady(t)
}

func TestAStandbyIsReadyWithCountersAtZero(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.startCleaner(t).WaitForMetric(t, 1, leaderMetric)
	standby := s.start(t, controllers("*"))
	standby.WaitUntilReady(t)
	s.expectCleaning(t)

	series := [][]string{{leaderMetric}, {deletionsMetric}, {"workqueue_adds_total"}, {"workqueue_retries_total"}}
	for _, controller := range []string{tokenCleaner, rootCAPublisher} {
		for _, result := range []string{"success", "error"} {
			series = append(series, []string{syncsMetric, "controller=" + controller, "result=" + result})
		}
	}
	for _, one := range series {
		value, err := standby.Metric(t.Context(), one[0], one[1:]...)
		assert.NoError(t, err)
		assert.Zero(t, value, one)
	}
}
