package clusterca

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// doorman is a server that echoes a request's body to the clients of one CA, and answers 401 to all others.
type doorman struct {
	mu       sync.Mutex
	accepted string
	// callers has the issuer of each caller's certificate.
	callers []string
}

func (d *doorman) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	issuer := r.TLS.PeerCertificates[0].Issuer.CommonName
	d.callers = append(d.callers, issuer)
	if issuer != d.accepted {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	_, _ = w.Write(body)
}

func (d *doorman) start(t *testing.T, ca *testcert.Pair) (url string) {
	server := httptest.NewUnstartedServer(d)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS()}, ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

// call posts a request while one CA is accepted, and returns the answer and which credentials were tried.
func (d *doorman) call(t *testing.T, client *http.Client, url, accepted string) string {
	d.mu.Lock()
	d.accepted, d.callers = accepted, nil
	d.mu.Unlock()
	response, err := client.Post(url, "text/plain", strings.NewReader("hello"))
	expect.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	d.mu.Lock()
	defer d.mu.Unlock()
	return fmt.Sprintf("%d %s %v", response.StatusCode, body, d.callers)
}

func TestAccessOutlivesTheCAOfItsCredential(t *testing.T) {
	old, next := testcert.NewCA(t, "old"), testcert.NewCA(t, "next")
	access := prepared(t, old, next, operatorOf(t, old)).Access
	client, err := rest.HTTPClientFor(access.Config())
	expect.NoError(t, err)
	server := new(doorman)
	before, after := server.start(t, old), server.start(t, next)

	expect.Equal(t, "at first", server.call(t, client, before, "old"), "200 hello [old]")
	expect.Equal(t, "after the drop", server.call(t, client, after, "next"), "200 hello [old old next]")
	expect.Equal(t, "from then on", server.call(t, client, after, "next"), "200 hello [next]")
	expect.Equal(t, "after an undo", server.call(t, client, before, "old"), "200 hello [next old]")
	expect.Equal(t, "locked out", server.call(t, client, before, "neither"), "401  [old old next]")
}

func TestAdminConfFollowsTheRotation(t *testing.T) {
	old, next := testcert.NewCA(t, "old"), testcert.NewCA(t, "next")
	operator := operatorOf(t, old)
	r := prepared(t, old, next, operator)
	expectAdmin := func(issuer, trusted string) {
		t.Helper()
		content, _ := os.ReadFile(r.Dir.File(adminFile))
		config, err := clientcmd.RESTConfigFromKubeConfig(content)
		expect.NoError(t, err)
		expect.Equal(t, "server", config.Host, operator.Host)
		expect.Equal(t, "user", userOf(t, append(config.CertData, config.KeyData...)), "CN=alice from "+issuer)
		expect.Equal(t, "CAs", string(config.CAData), trusted)
	}
	_, err := r.Begin(t.Context(), nil)
	expect.NoError(t, err)
	expectAdmin("old", old.PEM+next.PEM)

	for issuer, alone := range map[string]string{"next": next.PEM, "old": old.PEM} {
		r.Record.Undoing = issuer == "old"
		planOf(t, r)
		expect.NoError(t, r.useCredential(false))
		expectAdmin(issuer, old.PEM+next.PEM)
		expect.NoError(t, r.useCredential(true))
		expectAdmin(issuer, alone)
	}
}
