package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const prometheusSecret = "prometheus-token"

// startProber probes so rarely that only a change can cause a query.
func (s *site) startProber(t *testing.T, prometheus []string, args ...string) *harness.Daemon {
	t.Helper()
	return s.start(t, slices.Concat(prometheus, []string{controllers(prometheusToken), "--prometheus-probe-interval=1h"}, args)...)
}

// putPrometheusToken stores token, and returns the flag that names its Secret.
func (s *site) putPrometheusToken(t *testing.T, token string) string {
	t.Helper()
	s.PutSecret(t, harness.PrometheusSecret(s.namespace, prometheusSecret, token))
	return "--prometheus-token-secret=" + s.namespace + "/" + prometheusSecret
}

func waitForTokenStatus(t *testing.T, d *harness.Daemon, status string) {
	t.Helper()
	const metric = "credkeeper_prometheus_token_status"
	d.WaitForMetric(t, 1, metric, "status="+status)
	d.WaitForMetric(t, 1, metric)
}

// Depends on the version: 1.37 is tested with a newer Prometheus.
func TestPrometheusTokenFollowsTheSecret(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	p := s.StartPrometheus(t, harness.PrometheusOptions{PathPrefix: "/monitoring"})
	first, firstToken := s.ServiceAccount(t, s.namespace, "first")
	second, secondToken := s.ServiceAccount(t, s.namespace, "second")
	d := s.startProber(t, p.Flags(), s.putPrometheusToken(t, " "+firstToken+"\n"))

	waitForTokenStatus(t, d, "accepted")
	assert.Contains(t, p.Callers(), first)
	expires, err := d.Metric(t.Context(), "credkeeper_prometheus_token_expiry_timestamp_seconds")
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(time.Hour), time.Unix(int64(expires), 0), 5*time.Minute)
	assert.Equal(t, prometheusSecret, s.waitForRequest(t, harness.Query{Verb: "watch", Resource: "secrets"}).Object.Name)

	s.putPrometheusToken(t, secondToken)
	p.WaitForCaller(t, second)

	s.putPrometheusToken(t, "no-server-knows-this-token")
	waitForTokenStatus(t, d, "rejected")
	s.putPrometheusToken(t, "")
	waitForTokenStatus(t, d, "missing")
	s.putPrometheusToken(t, firstToken)
	waitForTokenStatus(t, d, "accepted")
	require.NoError(t, s.Client.CoreV1().Secrets(s.namespace).Delete(t.Context(), prometheusSecret, metav1.DeleteOptions{}))
	waitForTokenStatus(t, d, "missing")
	s.putPrometheusToken(t, secondToken)
	waitForTokenStatus(t, d, "accepted")
}

func TestPrometheusTokenFollowsAKubeletVolume(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	p := s.StartPrometheus(t, harness.PrometheusOptions{})
	volume := t.TempDir()
	project := func(account string) (user string) {
		user, token := s.ServiceAccount(t, s.namespace, account)
		require.NoError(t, os.Mkdir(filepath.Join(volume, ".."+account), 0o700))
		harness.ReplaceFile(t, filepath.Join(volume, ".."+account, "token"), []byte(token))
		require.NoError(t, os.Symlink(".."+account, filepath.Join(volume, "..data_tmp")))
		require.NoError(t, os.Rename(filepath.Join(volume, "..data_tmp"), filepath.Join(volume, "..data")))
		return user
	}
	first := project("first")
	require.NoError(t, os.Symlink("..data/token", filepath.Join(volume, "token")))

	s.startProber(t, p.Flags(), "--prometheus-token-file="+filepath.Join(volume, "token"))
	p.WaitForCaller(t, first)
	p.WaitForCaller(t, project("second"))
}

func TestPrometheusTokenIsProbedOnEveryReplica(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	p := s.StartPrometheus(t, harness.PrometheusOptions{})
	_, token := s.ServiceAccount(t, s.namespace, "reader")
	s.startCleaner(t).WaitForMetric(t, 1, leaderMetric)

	standby := s.startProber(t, p.Flags(), s.putPrometheusToken(t, token), "--prometheus-probe-interval=1s")
	standby.WaitForMetricAtLeast(t, 3, "credkeeper_prometheus_probes_total", "result=accepted")
	p.Kill()
	waitForTokenStatus(t, standby, "unreachable")
}

// listener counts the requests that it gets, by whether they bear a token.
type listener struct{ bearing, bare atomic.Int32 }

func (l *listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") == "" {
		l.bare.Add(1)
	} else {
		l.bearing.Add(1)
	}
	w.WriteHeader(http.StatusUnauthorized)
}

func TestPrometheusTokenStaysBehindOnARedirect(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	var origin, elsewhere listener
	otherHost := strings.Replace(s.CA.Serve(t, &elsewhere).URL, "127.0.0.1", "localhost", 1)
	redirector := s.CA.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin.ServeHTTP(httptest.NewRecorder(), r)
		http.Redirect(w, r, otherHost+r.URL.Path, http.StatusTemporaryRedirect)
	}))
	flags := []string{"--prometheus-url=" + redirector.URL, "--prometheus-ca-file=" + harness.WriteFile(t, "ca.crt", s.CA.PEM)}
	s.startProber(t, flags, s.putPrometheusToken(t, "for-the-origin-alone"), "--prometheus-probe-interval=1s")

	// A second probe shows that the first is over.
	harness.Eventually(t, "two probes", func() error { return harness.AtLeast(int(origin.bearing.Load()), 2) })
	assert.Zero(t, elsewhere.bearing.Load())
}

func TestPrometheusTokenCrossesPlainHTTPOnlyByConsent(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	var plain listener
	server := httptest.NewServer(&plain)
	t.Cleanup(server.Close)
	flags := []string{"--prometheus-url=" + server.URL, s.putPrometheusToken(t, "in-the-clear")}

	assert.Contains(t, s.refusal(t, flags...), "--prometheus-allow-http")
	assert.Zero(t, plain.bearing.Load())
	waitForTokenStatus(t, s.startProber(t, flags, "--prometheus-allow-http"), "rejected")
	assert.Positive(t, plain.bearing.Load())
}

func TestPrometheusTokenIsOptionalOutsideAPod(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	p := s.StartPrometheus(t, harness.PrometheusOptions{})
	d := s.startProber(t, []string{"--prometheus-url=" + p.DirectURL})
	waitForTokenStatus(t, d, "accepted")
	assert.Regexp(t, "(?i)(without a|no) token", d.Log(t))
}
