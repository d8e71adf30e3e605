package e2e

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/credkeeper/credkeeper/test/harness"
)

// behind returns the site as its administrator sees it through a front.
func (s *site) behind(t *testing.T, front http.HandlerFunc) *site {
	t.Helper()
	fronted := *s
	fronted.config = s.WithToken("the-fronts-own")
	fronted.config.Host = s.CA.Serve(t, front).URL
	return &fronted
}

// tunnelTo starts an HTTP proxy that connects to one address, and counts its tunnels.
func tunnelTo(t *testing.T, address string, tunnels *atomic.Int32) (proxyURL string) {
	t.Helper()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		server, err := net.Dial("tcp", address)
		if !assert.NoError(t, err) {
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer client.Close()
		tunnels.Add(1)
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

// Depends on the version: the server caps a token's lifetime, and says whose a token is.
func TestJoinTriesItsCredentialBehindProxies(t *testing.T) {
	t.Parallel()
	capped := harness.ClusterOptions{APIServerFlags: []string{"--service-account-max-token-expiration=24h"}}
	home, target := asHome(t), newSite(t, harness.StartCluster(t, capped), kubeSystem)
	joined, upstream := home.joinedSecret(), harness.Proxy(t, target.config)
	printed := home.join(t, 0, target)
	assert.Regexp(t, `token 24h \(its limit.* renews it after 8h, so an outage may last 16h`, printed)
	assert.Contains(t, printed, "The token cleaner may read all of kube-system's Secrets")
	before := home.CurrentSecret(t, joined)

	takesOnlyItsOwn := target.behind(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer the-fronts-own" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		upstream.ServeHTTP(w, r)
	})
	assert.Contains(t, home.join(t, 1, takesOnlyItsOwn), "a proxy such as Rancher's")
	answersEmpty := target.behind(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Warning", "299 - \"careful\u202e\"")
		if strings.HasSuffix(r.URL.Path, "/token") {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, "{}")
			return
		}
		r.Header.Del("Authorization")
		upstream.ServeHTTP(w, r)
	})
	printed = home.join(t, 1, answersEmpty)
	assert.Contains(t, printed, "has no token")
	assert.Contains(t, printed, `careful\u202e`)
	assert.Equal(t, before.ResourceVersion, home.CurrentSecret(t, joined).ResourceVersion)

	// Only the administrator's proxy leads to the address in this kubeconfig.
	var tunnels atomic.Int32
	admin, err := clientcmd.Load(harness.KubeconfigData(t, target.config))
	require.NoError(t, err)
	for _, cluster := range admin.Clusters {
		cluster.Server = "https://" + harness.FreeAddress(t)
		cluster.ProxyURL = tunnelTo(t, strings.TrimPrefix(target.URL, "https://"), &tunnels)
	}
	content, err := clientcmd.Write(*admin)
	require.NoError(t, err)
	join := []string{
		"join", "proxied", "--namespace=" + home.namespace,
		"--target-kubeconfig=" + harness.WriteFile(t, "admin.conf", content),
	}
	assert.Contains(t, home.output(t, 1, home.config, join...), "pass --server")
	home.output(t, 0, home.config, append(join, "--server="+target.URL)...)
	assert.NotContains(t, home.output(t, 0, home.config, join...), "issued")
	assert.NotZero(t, tunnels.Load())
	joined.Name = "proxied"
	assert.NotContains(t, string(home.CurrentSecret(t, joined).Data["kubeconfig"]), "proxy-url")
	home.startIssuer(t).WaitUntilServing(t, joined)
}

func TestJoinSucceedsWhileTheClusterIsServedByAnAdministratorsKubeconfig(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inOwnCluster(t)
	asAdmin := home.secretFor(t, "admin", target)
	asAdmin.Annotations["credkeeper.dev/issue-from"] = "*"
	home.PutSecret(t, asAdmin)
	d := home.startIssuer(t)
	newConsumers(t, home, target, home.namespace+"/admin", target.Namespace(t)).await(target.CA.PEM)

	home.join(t, 0, target)
	d.WaitUntilServing(t, home.joinedSecret())
	d.WaitForMetricAtLeast(t, 4, issuerRenewals, "result=success")
	revocations := harness.Query{Verb: "delete", Resource: "secrets", Namespace: "credkeeper-edge"}
	assert.Empty(t, target.Requests(t, revocations))
}

func TestJoinNeedsNoRoleInKubeSystem(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inOwnCluster(t)
	assert.NotContains(t, home.join(t, 0, target, "--controllers=kubeconfig-issuer"), "kube-system")
	d := home.start(t, controllers(kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+home.namespace)
	d.WaitUntilServing(t, home.joinedSecret())

	bundle, _ := target.newBundle(t)
	configMaps := target.Client.CoreV1().ConfigMaps("credkeeper-edge")
	_, err := configMaps.Create(t.Context(), rootCA("credkeeper-edge", bundle), metav1.CreateOptions{})
	require.NoError(t, err)
	home.WaitForKubeconfig(t, home.joinedSecret(), bundle)
}

func TestATargetCannotWriteEscapeSequencesToTheLog(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodDelete {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 500,
			"message": "no\u001b[2J\nI0101 forged"}`)
	})
	s.createToken(t, "2020-01-01T00:00:00Z")
	d := s.start(t, controllers(tokenCleaner))
	d.WaitForLog(t, `no\u001b[2J`)
	assert.NotRegexp(t, "\x1b|\nI0101 forged", d.Log(t))
}
