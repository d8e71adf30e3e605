package e2e

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

const managedToken = "the-managed-token"

// gateway is a daemon as an admitted caller sees it.
type gateway struct {
	securePort
	token  string
	client *http.Client
	api    promv1.API
}

func (s *site) startGateway(t *testing.T, args ...string) gateway {
	t.Helper()
	user, token := s.ServiceAccount(t, s.namespace, "caller")
	rule := harness.PathRule("/prometheus/*")
	rule.Verbs = []string{"get", "post"}
	s.Grant(t, user, "", rule)
	address := harness.FreeAddress(t)
	d := s.start(t, slices.Concat(s.GatewayFlags(t, address), []string{controllers(prometheusToken)}, args)...)
	return gateway{securePort{d, address}, token, s.HTTPClient(t, token), s.GatewayAPI(t, address, token)}
}

// startGatewayTo puts upstream in Prometheus' place, for all but the daemon's own probe.
func (s *site) startGatewayTo(t *testing.T, upstream http.HandlerFunc, args ...string) gateway {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("/", upstream)
	mux.HandleFunc("/api/v1/query", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"status": "success", "data": {"resultType": "scalar", "result": [0, "1"]}}`)
	})
	g := s.startGateway(t, append(args, "--prometheus-url="+s.CA.Serve(t, mux).URL,
		"--prometheus-ca-file="+harness.WriteFile(t, "ca.crt", s.CA.PEM), s.putPrometheusToken(t, managedToken))...)
	g.WaitUntilReady(t)
	return g
}

// post returns the status, and the reply as it arrives.
func (g gateway) post(t *testing.T, path, body string) (int, io.ReadCloser) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+g.address+"/prometheus"+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Cookie", "login=mine")
	request.Header.Set("X-Scope-OrgID", "another-tenant")
	response, err := g.client.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response.StatusCode, response.Body
}

func (g gateway) expectPost(t *testing.T, want int, path, body string) {
	t.Helper()
	status, _ := g.post(t, path, body)
	assert.Equal(t, want, status, path)
}

// Depends on the version: 1.37 is tested with a newer Prometheus.
func TestGatewayServesTheReadAPIOnAStandby(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	p := s.StartPrometheus(t, harness.PrometheusOptions{PathPrefix: "/monitoring"})
	user, token := s.ServiceAccount(t, s.namespace, "reader")
	s.startCleaner(t).WaitForMetric(t, 1, leaderMetric)
	g := s.startGateway(t, append(p.Flags(), controllers(tokenCleaner), s.putPrometheusToken(t, token))...)
	g.WaitUntilReady(t)

	for _, path := range []string{
		"query?query=1", "query_range?query=1&start=0&end=1&step=1", "query_exemplars?query=up",
		"series?match[]=up", "labels", "label/job/values", "metadata", "status/buildinfo",
	} {
		assert.Contains(t, g.expect(t, http.StatusOK, "/prometheus/api/v1/"+path, g.token), `"status":"success"`)
	}
	assert.Equal(t, []string{user}, slices.Compact(p.Callers()))

	const labels = "/prometheus/api/v1/labels"
	g.expect(t, http.StatusUnauthorized, labels, anonymous)
	g.expect(t, http.StatusForbidden, labels, s.caller(t, "/metrics"))
	s.putPrometheusToken(t, "")
	g.waitFor(t, http.StatusServiceUnavailable, labels, g.token)
	assert.Contains(t, g.expect(t, http.StatusServiceUnavailable, labels, g.token), `"errorType":"unavailable"`)
}

func TestGatewaySendsOnlyReadsWithItsOwnToken(t *testing.T) {
	t.Parallel()
	g := inNamespace(t).startGatewayTo(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/api/v1/labels", r.URL.Path)
		assert.Equal(t, []string{"Bearer " + managedToken}, r.Header.Values("Authorization"))
		assert.Empty(t, r.Header.Get("Cookie")+r.Header.Get("X-Scope-OrgID"))
		w.WriteHeader(http.StatusAccepted)
	})
	g.expectPost(t, http.StatusAccepted, "/api/v1/labels", "")
	for _, path := range []string{
		"/-/reload", "/api/v1/write", "/api/v1/status/config", "/api/v1/admin/tsdb/snapshot",
		"/api/v1/labels/../write", "/api/v1/labels/%2e%2e/write",
	} {
		g.expectPost(t, http.StatusNotFound, path, "")
	}
	g.expectPost(t, http.StatusRequestEntityTooLarge, "/api/v1/labels", strings.Repeat("x", 1<<20+1))
}

func TestGatewayStreamsAndPassesOnACancellation(t *testing.T) {
	t.Parallel()
	ended := make(chan struct{}, 1)
	g := inNamespace(t).startGatewayTo(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "first")
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-r.Context().Done()
		ended <- struct{}{}
	}, "--prometheus-gateway-max-in-flight=1", "--prometheus-gateway-timeout=1h")

	_, reply := g.post(t, "/api/v1/series", "")
	first, err := io.ReadAll(io.LimitReader(reply, 5))
	require.NoError(t, err)
	assert.Equal(t, "first", string(first))
	g.expectPost(t, http.StatusTooManyRequests, "/api/v1/query", "")

	require.NoError(t, reply.Close())
	harness.Eventually(t, "the end of the upstream request", func() error { return harness.Equal(len(ended), 1) })
	g.waitFor(t, http.StatusOK, "/prometheus/api/v1/query", g.token)
}

func TestGatewayGivesUpOnASilentPrometheus(t *testing.T) {
	t.Parallel()
	const timeout = 200 * time.Millisecond
	g := inNamespace(t).startGatewayTo(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"--prometheus-gateway-timeout="+timeout.String())
	g.expectPost(t, http.StatusGatewayTimeout, "/api/v1/series", "")
}

func TestHeaderAndQueryReachPrometheusAndNoLog(t *testing.T) {
	t.Parallel()
	const tenant = "tenant-q7x2m9k4"
	s := inNamespace(t)
	p := s.StartPrometheus(t, harness.PrometheusOptions{})
	direct, err := url.Parse(p.DirectURL)
	require.NoError(t, err)
	// This front allows only GET, as OpenShift's does.
	front := s.CA.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, []string{tenant}, r.Header.Values("X-Scope-OrgID"))
		assert.Equal(t, []string{"team-a"}, r.URL.Query()["namespace"])
		if r.Method != http.MethodGet {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		httputil.NewSingleHostReverseProxy(direct).ServeHTTP(w, r)
	}))
	crl := pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: []byte("revoked")})
	g := s.startGateway(t, "-v=10", "--prometheus-url="+front.URL+"?namespace=team-a", "--prometheus-header=X-Scope-OrgID: "+tenant,
		"--prometheus-ca-file="+harness.WriteFile(t, "ca.crt", slices.Concat(s.CA.PEM, crl)), s.putPrometheusToken(t, managedToken))
	g.WaitForMetric(t, 1, "credkeeper_prometheus_token_status", "status=accepted")
	g.WaitForLog(t, "Go clients skip", "X509 CRL")

	value, _, err := g.api.Query(t.Context(), "vector(7)", time.Time{})
	require.NoError(t, err)
	assert.Contains(t, value.String(), "=> 7")
	g.expect(t, http.StatusOK, "/prometheus/api/v1/labels?namespace=team-b", g.token)
	configz := g.expect(t, http.StatusOK, "/configz", s.caller(t, "/configz"))
	assert.Contains(t, configz, "X-Scope-Orgid")
	assert.False(t, harness.Leaks(g.Log(t)+configz, tenant))
}
