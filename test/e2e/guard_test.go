package e2e

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

const lockoutMetric = "credkeeper_root_ca_lockout"

func addressOf(c *harness.Cluster) string { return strings.TrimPrefix(c.URL, "https://") }

// expectHeld waits for the hold's Event, and then sees that nothing is overwritten.
func (s *site) expectHeld(t *testing.T, d *harness.Daemon, period time.Duration, parts ...string) {
	t.Helper()
	s.waitForWarning(t, d, s.namespace, "RootCAHeld", parts...)
	d.WaitForMetric(t, 1, heldMetric)
	harness.Consistently(t, period, "no overwrite", func() error {
		return harness.Equal(len(s.requests(t, harness.Query{Resource: "configmaps", Verb: "update"})), 0)
	})
}

// balance passes each connection to the address that pick chooses by its number.
func balance(t *testing.T, pick func(int64) string) string {
	t.Helper()
	listener, err := net.Listen("tcp", harness.FreeAddress(t))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	var count atomic.Int64
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go func() {
				defer near.Close()
				far, err := net.Dial("tcp", pick(count.Add(1)))
				if err != nil {
					return
				}
				go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
				_, _ = io.Copy(near, far)
			}()
		}
	}()
	return "https://" + listener.Addr().String()
}

func TestRootCAGuardAsksEveryListedServer(t *testing.T) {
	t.Parallel()
	// Only its handshake is asked of the second server, so another cluster's will do.
	s, behind := inNamespace(t), harness.StartCluster(t, harness.ClusterOptions{})
	s.PutConfigMap(t, rootCA(s.namespace, harness.Bundle(behind.CA, s.CA)))
	flag := "--api-server-addresses=" + addressOf(s.Cluster) + "," + addressOf(behind)
	newCA := "--new-ca=" + harness.WriteFile(t, "new.crt", s.CA.PEM)
	d, _ := s.publish(t, s.CA.PEM, flag)
	s.expectHeld(t, d, canaryPeriod, addressOf(behind))
	assert.Regexp(t, `\[blocked\] api-servers\n +`+addressOf(behind)+": presents", s.output(t, 1, s.Admin(t), "check-rotation", newCA, "--before=drop", flag))

	behind.APIServer.Kill(t)
	s.expectHeld(t, d, canaryPeriod, "cannot reach", addressOf(behind))
	assert.Contains(t, s.output(t, 1, s.Admin(t), "check-rotation", newCA, "--before=drop", flag), "[unknown] api-servers")
	behind.APIServer.Start(t)
	behind.SwapCA(t, s.CA)
	s.WaitForRootCA(t, s.namespace, s.CA.PEM)
	assert.Contains(t, s.output(t, 1, s.Admin(t), "check-rotation", newCA, "--before=drop", flag), "[ok]      api-servers")
}

// front passes requests on to the site's server, as the site's user.
func (s *site) front(t *testing.T, config *tls.Config) *httptest.Server {
	t.Helper()
	target, err := url.Parse(s.URL)
	require.NoError(t, err)
	transport, err := rest.TransportFor(s.config)
	require.NoError(t, err)
	quiet := log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, FlushInterval: -1, ErrorLog: quiet,
	})
	server.TLS, server.Config.ErrorLog = config, quiet
	server.StartTLS()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server
}

func servingWith(t *testing.T, ca *harness.CA) *tls.Config {
	t.Helper()
	pair, err := tls.X509KeyPair(ca.Issue(t))
	require.NoError(t, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}}
}

func TestRootCAGuardFindsOneOldServerBehindALoadBalancer(t *testing.T) {
	t.Parallel()
	s, old := inNamespace(t), harness.NewCA(t, "old")
	both := harness.Bundle(old, s.CA)
	s.PutConfigMap(t, rootCA(s.namespace, both))
	behind := s.front(t, servingWith(t, old)).Listener.Addr().String()
	s.config = rest.CopyConfig(s.config)
	s.config.CAData, s.config.Host = both, balance(t, func(n int64) string {
		if n%7 == 0 {
			return behind
		}
		return addressOf(s.Cluster)
	})
	d, _ := s.publish(t, s.CA.PEM)
	s.expectHeld(t, d, 20*time.Second, "CN=old")
}

func TestRootCAGuardAsksWithNoSNI(t *testing.T) {
	t.Parallel()
	next := harness.NewCA(t, "next")
	certificate, key := next.Issue(t, inClusterName)
	pair := harness.WriteFile(t, "next.pem", slices.Concat(certificate, key))
	s := newSite(t, harness.StartCluster(t, harness.ClusterOptions{
		APIServerFlags: []string{"--tls-sni-cert-key=" + pair + "," + pair + ":localhost," + inClusterName},
	}), kubeSystem)
	s.PutConfigMap(t, rootCA(kubeSystem, harness.Bundle(s.CA, next)))
	s.config.Host, s.config.CAData = strings.Replace(s.URL, "127.0.0.1", "localhost", 1), next.PEM
	d, _ := s.publish(t, next.PEM)
	s.expectHeld(t, d, canaryPeriod, "no SNI", "CN=kubernetes")
}

func TestPublishedBundleWithACRLIsReadAsClientsReadIt(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.PutConfigMap(t, rootCA(s.namespace, slices.Concat(s.CA.PEM, []byte("-----BEGIN X509 CRL-----\nAAAA\n-----END X509 CRL-----\n"))))
	d, _ := s.publish(t, harness.NewCA(t, "next").PEM)
	s.expectHeld(t, d, canaryPeriod, "CN=kubernetes")
	s.output(t, 0, s.Admin(t), "wait-root-ca", rootCAFlag(t, s.CA.PEM), "--timeout=0", s.flags[0])
	assert.Regexp(t, `(?s)behind: +none.*\(reference\).*CN=kubernetes`, s.output(t, 0, s.Admin(t), "status", s.flags[0]))
}

func TestRootCAGuardHoldsAChainThatIsCutToItsIntermediate(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	root := s.CA
	s.SwapCA(t, root.Intermediate(t, "intermediate"))
	s.PutConfigMap(t, rootCA(kubeSystem, root.PEM))
	d, _ := s.publish(t, s.CA.PEM)
	s.expectHeld(t, d, canaryPeriod, "OpenSSL")
}

func TestRootCAGuardWorksBehindAFrontThatDemandsAClientCertificate(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		s := inNamespace(t)
		config := servingWith(t, s.CA)
		config.ClientAuth, config.MaxVersion = tls.RequireAnyClientCert, version
		front := s.front(t, config)
		s.config = rest.CopyConfig(s.config)
		s.config.Host = front.URL
		bundle, _ := s.newBundle(t)
		d, path := s.publish(t, bundle)
		s.WaitForRootCA(t, s.namespace, bundle)
		harness.ReplaceFile(t, path, harness.NewCA(t, "wrong").PEM)
		s.waitForWarning(t, d, s.namespace, "RootCAHeld", "CN=kubernetes")
	}
}

func TestLockoutIsReportedWithoutAFile(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	old, other := s.CA, harness.NewCA(t, "other")
	s.PutConfigMap(t, rootCA(kubeSystem, old.PEM))
	d := s.start(t, controllers(rootCAPublisher))
	s.waitForRootCAEverywhere(t, old.PEM)
	d.WaitForMetric(t, 0, lockoutMetric)
	assert.NotContains(t, s.output(t, 0, s.Admin(t), "status"), "Lockout")

	s.SwapCA(t, other)
	s.waitForWarning(t, d, kubeSystem, "RootCALockout", "CN=other")
	d.WaitForMetric(t, 1, lockoutMetric)
	assert.Regexp(t, "Lockout:.*CN=other", s.output(t, 0, s.Admin(t), "status"))
}
