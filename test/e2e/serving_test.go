package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/credkeeper/credkeeper/test/harness"
)

const anonymous = ""

// securePort is a daemon as its HTTPS callers see it.
type securePort struct {
	*harness.Daemon
	address string
}

func (s *site) startSecure(t *testing.T, args ...string) securePort {
	t.Helper()
	address := harness.FreeAddress(t)
	host, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	return securePort{s.startCleaner(t, append(args, "--bind-address="+host, "--secure-port="+port)...), address}
}

// caller returns the token of a new account that may get paths.
func (s *site) caller(t *testing.T, paths ...string) string {
	t.Helper()
	user, token := s.ServiceAccount(t, s.namespace, "caller-"+rand.String(8))
	s.Grant(t, user, "", harness.PathRule(paths...))
	return token
}

func (p securePort) get(t *testing.T, path, token string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+p.address+path, nil)
	require.NoError(t, err)
	if token != anonymous {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(content)
}

func (p securePort) expect(t *testing.T, want int, path, token string) string {
	t.Helper()
	status, body := p.get(t, path, token)
	assert.Equal(t, want, status, "%s: %.200s", path, body)
	return body
}

func (p securePort) waitFor(t *testing.T, want int, path, token string) {
	t.Helper()
	harness.Eventually(t, path, func() error {
		status, _ := p.get(t, path, token)
		return harness.Equal(status, want)
	})
}

func (p securePort) handshake(config *tls.Config) error {
	connection, err := tls.Dial("tcp", p.address, config)
	if err != nil {
		return err
	}
	return connection.Close()
}

func trusting(ca *harness.CA) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM)
	return &tls.Config{RootCAs: roots}
}

func TestTheServingCertificateIsReloaded(t *testing.T) {
	t.Parallel()
	old, next := harness.NewCA(t, "old"), harness.NewCA(t, "next")
	certificate, key := old.Issue(t)
	certificateFile, keyFile := harness.WriteFile(t, "tls.crt", certificate), harness.WriteFile(t, "tls.key", key)
	p := inNamespace(t).startSecure(t, "--tls-cert-file="+certificateFile, "--tls-private-key-file="+keyFile)
	require.NoError(t, p.handshake(trusting(old)))

	certificate, key = next.Issue(t)
	harness.ReplaceFile(t, certificateFile, certificate)
	p.WaitForMetric(t, 1, reloadFailingMetric)
	require.NoError(t, p.handshake(trusting(old)), "half of a new pair must leave the old one in use")

	harness.ReplaceFile(t, keyFile, key)
	harness.Eventually(t, "the new certificate", func() error { return p.handshake(trusting(next)) })
	p.WaitForMetric(t, 0, reloadFailingMetric)
}

func TestTheTLSMinimumHolds(t *testing.T) {
	t.Parallel()
	only := func(version uint16) *tls.Config {
		return &tls.Config{InsecureSkipVerify: true, MinVersion: version, MaxVersion: version}
	}
	for minimum, args := range map[uint16][]string{tls.VersionTLS12: nil, tls.VersionTLS13: {"--tls-min-version=VersionTLS13"}} {
		p := inNamespace(t).startSecure(t, args...)
		assert.NoError(t, p.handshake(only(minimum)))
		assert.ErrorContains(t, p.handshake(only(minimum-1)), "protocol version")
	}
}

func TestASilentCallerIsDropped(t *testing.T) {
	t.Parallel()
	connection, err := net.Dial("tcp", inNamespace(t).startSecure(t).address)
	require.NoError(t, err)
	defer connection.Close()
	require.NoError(t, connection.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = connection.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

// Depends on the version: the server reviews tokens and access.
func TestOnlyHealthIsOpenOnTheSecurePort(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	p := s.startSecure(t, "--profiling")
	for _, path := range []string{"/healthz", "/livez", "/readyz?verbose"} {
		p.expect(t, http.StatusOK, path, anonymous)
	}
	scraper := s.caller(t, "/metrics")
	assert.Contains(t, p.expect(t, http.StatusOK, "/metrics", scraper), syncsMetric)
	for _, path := range []string{"/metrics", "/configz", "/debug/pprof/", "/unknown"} {
		p.expect(t, http.StatusUnauthorized, path, anonymous)
		p.expect(t, http.StatusUnauthorized, path, "no-server-knows-this-token")
		if path != "/metrics" {
			p.expect(t, http.StatusForbidden, path, scraper)
		}
	}
	assert.NotContains(t, p.Log(t), signature(scraper))
}

func TestReviewsAreCachedBrieflyAndFailClosed(t *testing.T) {
	t.Parallel()
	for _, reviews := range []string{"tokenreviews", "subjectaccessreviews"} {
		t.Run(reviews, func(t *testing.T) {
			t.Parallel()
			s := inNamespace(t)
			broken := s.breakable(t, "/"+reviews)
			p := s.startSecure(t)
			known, stranger := s.caller(t, "/metrics"), s.caller(t, "/metrics")

			const calls = 20
			for range calls {
				p.expect(t, http.StatusOK, "/metrics", known)
			}
			s.waitForRequest(t, harness.Query{Resource: reviews})
			assert.Less(t, len(s.requests(t, harness.Query{Resource: reviews})), calls/4)

			broken.Store(true)
			p.expect(t, http.StatusServiceUnavailable, "/metrics", stranger)
			p.waitFor(t, http.StatusServiceUnavailable, "/metrics", known)
			p.expect(t, http.StatusOK, "/livez", anonymous)

			broken.Store(false)
			p.waitFor(t, http.StatusOK, "/metrics", known)
		})
	}
}

func TestHomeVouchesForCallers(t *testing.T) {
	t.Parallel()
	home := inNamespace(t)
	target := home.peer(t)
	p := home.startSecure(t, "--target-kubeconfig="+harness.Kubeconfig(t, target.config))
	p.expect(t, http.StatusOK, "/metrics", home.caller(t, "/metrics"))
	for _, reviews := range []string{"tokenreviews", "subjectaccessreviews"} {
		home.waitForRequest(t, harness.Query{Resource: reviews})
		assert.Empty(t, target.requests(t, harness.Query{Resource: reviews}))
	}
}

func TestAlwaysAllowedPathsReplaceTheDefault(t *testing.T) {
	t.Parallel()
	p := inNamespace(t).startSecure(t, "--profiling", "--authorization-always-allow-paths=/metrics,/debug/*")
	p.expect(t, http.StatusOK, "/metrics", anonymous)
	p.expect(t, http.StatusOK, "/debug/pprof/goroutine", anonymous)
	p.expect(t, http.StatusUnauthorized, "/configz", anonymous)
	p.expect(t, http.StatusUnauthorized, "/healthz", anonymous)
}

func TestConfigzShowsTheFlagsInForce(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	body := s.startSecure(t, "--token-cleaner-grace-period=7s").expect(t, http.StatusOK, "/configz", s.caller(t, "/configz"))
	var configz map[string]map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(body), &configz))
	assert.JSONEq(t, `"7s"`, string(configz["credkeeper"]["token-cleaner-grace-period"]))
	assert.JSONEq(t, `"credkeeper"`, string(configz["credkeeper"]["leader-elect-resource-name"]), "a default")
}

func TestProfilingIsOffUnlessAskedFor(t *testing.T) {
	t.Parallel()
	const profile = "/debug/pprof/goroutine?debug=1"
	s := inNamespace(t)
	token := s.caller(t, "/debug/*")
	s.startSecure(t).expect(t, http.StatusNotFound, profile, token)

	p := s.startSecure(t, "--profiling")
	assert.Contains(t, p.expect(t, http.StatusOK, profile, token), "goroutine profile")
	for _, path := range []string{profile, "/configz"} {
		_, err := harness.Get(t.Context(), p.URL+path)
		assert.ErrorContains(t, err, "404", "%s on the plain port", path)
	}
}
