package promtoken

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

// fakePrometheus accepts any token but "bad", under the prefix /prefix.
type fakePrometheus struct {
	*httptest.Server
	caFile      string
	lastHeader  atomic.Pointer[string]
	connections atomic.Int64
}

func newPrometheus(t *testing.T) *fakePrometheus {
	t.Helper()
	ca := testcert.NewCA(t, "prometheus")
	p := &fakePrometheus{caFile: testcert.File(t, ca.PEM)}
	p.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.lastHeader.Store(new(r.Header.Get("Authorization")))
		switch {
		case r.URL.Path == "/login":
			_, _ = io.WriteString(w, "<html>")
		case r.URL.Query().Has("to"):
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
		case r.Header.Get("Authorization") == "Bearer bad":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/prefix/api/v1/query":
			_, _ = io.WriteString(w, `{"status":"success","data":{"resultType":"scalar","result":[1,"1"]}}`)
		}
	}))
	p.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS()}}
	p.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			p.connections.Add(1)
		}
	}
	p.StartTLS()
	t.Cleanup(p.Close)
	return p
}

func (p *fakePrometheus) config() Config {
	return Config{URL: p.URL + "/prefix/", CAFile: p.caFile, ProbeInterval: time.Hour}
}

// sees reports whether a query through c arrives with the given header.
func (p *fakePrometheus) sees(t *testing.T, c *Controller, header string) func() bool {
	return func() bool { return query(t, c) == nil && *p.lastHeader.Load() == header }
}

func query(t *testing.T, c *Controller) error {
	_, _, err := promv1.NewAPI(c.Client()).Query(t.Context(), "1", time.Time{})
	return err
}

func start(t *testing.T, config Config) (*testenv.Env, *Controller) {
	t.Helper()
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	env := testenv.New(t, cluster.Options{})
	c, err := New(env.Env, config)
	expect.NoError(t, err)
	expect.Running(t, c.Run)
	return env, c
}

func awaitStatus(t *testing.T, env *testenv.Env, want status) {
	t.Helper()
	expect.Eventually(t, "the status is "+string(want), func() bool {
		return env.Metric(`credkeeper_prometheus_token_status{status="`+string(want)+`"}`) == 1
	})
}

func secret(token string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "token"}, Data: map[string][]byte{secretKey: []byte(token)}}
}

func TestFollowsTheSecret(t *testing.T) {
	server := newPrometheus(t)
	config := server.config()
	config.TokenSecret = types.NamespacedName{Namespace: "ns", Name: "token"}
	env, c := start(t, config)

	jwt := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":2000000000}`)) + ".c2ln"
	env.API.Put(secret(" " + jwt + "\r\n"))
	expect.Eventually(t, "the trimmed token is sent", server.sees(t, c, "Bearer "+jwt))
	awaitStatus(t, env, accepted)
	expect.NoError(t, c.Ready())
	expect.Equal(t, "expiry", env.Metric("credkeeper_prometheus_token_expiry_timestamp_seconds"), 2e9)

	env.API.Put(secret("bad"))
	awaitStatus(t, env, rejected)
	expect.Eventually(t, "an Event names the Secret's UID", func() bool {
		return slices.ContainsFunc(env.API.Events(), func(event *corev1.Event) bool {
			return event.Reason == "PrometheusTokenRejected" && event.InvolvedObject.UID == fakeapi.Get(env.API, secret("")).UID
		})
	})

	for cause, remove := range map[string]func(){
		"the token is empty": func() { env.API.Put(secret("\n")) },
		"no such key, only [ca.crt token]": func() {
			other := secret("")
			other.Data = map[string][]byte{"token": []byte("hidden"), "ca.crt": nil}
			env.API.Put(other)
		},
		"does not exist": func() { env.API.Remove(secret("")) },
	} {
		remove()
		awaitStatus(t, env, noToken)
		expect.Error(t, query(t, c), ErrNoToken.Error(), "ns/token", cause)
		expect.Error(t, c.Ready(), cause)
		env.API.Put(secret("back"))
		awaitStatus(t, env, accepted)
	}

	server.Close()
	env.API.Put(secret("another"))
	awaitStatus(t, env, unreachable)
}

func TestFollowsTheFile(t *testing.T) {
	server := newPrometheus(t)
	config := server.config()
	config.TokenFile = testcert.File(t, "\uFEFFfirst\n")
	env, c := start(t, config)
	expect.Equal(t, "first token sent", server.sees(t, c, "Bearer first")(), true)
	testcert.Write(t, config.TokenFile, "second")
	expect.Eventually(t, "the second token is sent", server.sees(t, c, "Bearer second"))
	expect.NoError(t, os.Remove(config.TokenFile))
	awaitStatus(t, env, noToken)
}

func TestOnlyANewTokenClosesConnections(t *testing.T) {
	server := newPrometheus(t)
	env, c := start(t, server.config())
	awaitStatus(t, env, accepted)
	expect.Equal(t, "header without a source", *server.lastHeader.Load(), "")
	for round, wantNew := range []int64{1, 0} {
		before := server.connections.Load()
		c.transport.setCredential(credential{token: "same"})
		expect.NoError(t, query(t, c))
		expect.Equal(t, fmt.Sprint("new connections in round ", round), server.connections.Load()-before, wantNew)
	}
}

func TestTokenFollowsNoRedirectToAnotherHost(t *testing.T) {
	server, other := newPrometheus(t), newPrometheus(t)
	config := server.config()
	config.TokenFile = testcert.File(t, "token")
	_, c := start(t, config)
	for _, target := range []string{other.URL, strings.Replace(server.URL, "https", "http", 1)} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/?to="+target, nil)
		expect.NoError(t, err)
		_, _, err = c.Client().Do(t.Context(), request) //nolint:bodyclose // Do has read and closed it.
		expect.Error(t, err, "not following")
	}
	expect.Equal(t, "connections to the other host", other.connections.Load(), 0)
}

func TestHTTPNeedsConsent(t *testing.T) {
	config := Config{URL: "http://127.0.0.1:1", TokenFile: testcert.File(t, "token"), ProbeInterval: time.Hour}
	_, err := New(testenv.New(t, cluster.Options{}).Env, config)
	expect.Error(t, err, "unencrypted")
	config.AllowHTTP = true
	_, err = New(testenv.New(t, cluster.Options{}).Env, config)
	expect.NoError(t, err)
}

func TestRedirectToALoginPageIsARejection(t *testing.T) {
	server := newPrometheus(t)
	for _, page := range []string{"https://login.invalid/", "/login"} {
		config := server.config()
		config.URL += "?to=" + page
		env, _ := start(t, config)
		awaitStatus(t, env, rejected)
	}
}
