package cluster

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestUpdateCredentials(t *testing.T) {
	ca, added := testcert.NewCA(t, "serving"), testcert.NewCA(t, "added")
	var lastToken atomic.Pointer[string]
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if lastToken.Store(new(r.Header.Get("Authorization"))); *lastToken.Load() == "Bearer bad" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS()}}
	server.StartTLS()
	defer server.Close()
	config := func(token, caPEM string) *rest.Config {
		return &rest.Config{Host: server.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(caPEM)}}
	}
	c, err := New(config("first", ca.PEM), Options{})
	expect.NoError(t, err)
	expect.Running(t, c.Run)
	caChanges := 0
	c.OnCAChange(func() { caChanges++ })
	client, err := rest.HTTPClientFor(c.Config("built before the update"))
	expect.NoError(t, err)

	elsewhere, inPod := config("other", ca.PEM), config("third", ca.PEM)
	elsewhere.Host, inPod.CAFile = "https://elsewhere.invalid", kubeconfig.PodCAFile
	expect.NoError(t, c.UpdateCredentials(t.Context(), config("second", ca.PEM+added.PEM)))
	expect.NoError(t, c.UpdateCredentials(t.Context(), inPod))
	expect.Error(t, c.UpdateCredentials(t.Context(), config("bad", ca.PEM)), "401")
	expect.Error(t, c.UpdateCredentials(t.Context(), config("beside-a-wrong-ca", added.PEM)), "unknown authority")
	expect.Error(t, c.UpdateCredentials(t.Context(), elsewhere), "another server")

	response, err := client.Get(server.URL)
	expect.NoError(t, err)
	expect.NoError(t, response.Body.Close())
	expect.Equal(t, "token", *lastToken.Load(), "Bearer beside-a-wrong-ca")
	expect.Equal(t, "CA, which does not follow the pod's file", c.CA(), ca.PEM+added.PEM)
	expect.Equal(t, "changes of the CA", caChanges, 1)
}
