package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	fleetTargets  = "credkeeper_fleet_targets"
	targetUp      = "credkeeper_fleet_target_up"
	targetRefused = "credkeeper_fleet_target_refused"
)

// asHome makes a new namespace of the shared cluster the home of a fleet.
func asHome(t *testing.T) *site {
	t.Helper()
	s := newSite(t, shared, shared.Namespace(t))
	s.flags = []string{"--fleet-namespaces=" + s.namespace, "--leader-elect-resource-namespace=" + s.namespace}
	return s
}

// secretFor returns a Secret that is yet to be created. A target in the shared cluster is confined to its namespace.
func (s *site) secretFor(t *testing.T, name string, target *site) *corev1.Secret {
	t.Helper()
	secret := harness.TargetSecret(t, s.namespace, name, target.config)
	if target.Cluster == shared {
		secret.Annotations["credkeeper.dev/target-namespace"] = target.namespace
	}
	return secret
}

// edit changes a Secret in place, so that it stays the same target.
func (s *site) edit(t *testing.T, secret *corev1.Secret, key string, value []byte) {
	t.Helper()
	current := s.CurrentSecret(t, secret)
	current.Data[key] = value
	s.PutSecret(t, current)
}

func seriesOf(t *testing.T, d *harness.Daemon, secret *corev1.Secret) int {
	t.Helper()
	page, err := harness.Get(t.Context(), d.URL+"/metrics")
	require.NoError(t, err)
	return strings.Count(page, fmt.Sprintf(`target="%s/%s"`, secret.Namespace, secret.Name))
}

// Depends on the version: a fleet lists and watches its targets in its own way.
func TestFleetServesEachClusterByItsOwnSecret(t *testing.T) {
	t.Parallel()
	home, a, b := asHome(t), inOwnCluster(t), inOwnCluster(t)
	flags := []string{"--controllers=*,token-requestor,bootstrapsigner", "--token-requestor-namespaces=*", "--root-ca-cluster-info"}
	leader := home.start(t, flags...)
	leader.WaitForMetric(t, 1, leaderMetric, "name=credkeeper-fleet")
	second := newSite(t, shared, home.namespace)
	standby := second.start(t, append(flags, home.flags...)...)
	standby.WaitUntilReady(t)

	bundle := harness.Bundle(b.CA, harness.NewCA(t, "next"))
	secretA, secretB := home.secretFor(t, "a", a), home.secretFor(t, "b", b)
	secretB.Data["root-ca.crt"] = bundle
	home.PutSecret(t, secretA)
	home.PutSecret(t, secretB)
	for target, want := range map[*site][]byte{a: a.CA.PEM, b: bundle} {
		target.WaitForRootCA(t, target.Namespace(t), want)
		target.expectCleaning(t)
		user, _ := target.ServiceAccount(t, kubeSystem, "reader")
		request := target.PutSecret(t, harness.RequestSecret(kubeSystem, "token", "reader", "token"))
		assert.Equal(t, user, target.WhoIs(t, target.WaitForNewToken(t, request, "token", "")))
	}
	leader.WaitUntilServing(t, secretB)
	leader.WaitForMetric(t, 1, "credkeeper_bootstrap_token_deletions_total", harness.TargetLabel(secretB))
	leader.WaitForMetricAtLeast(t, float64(time.Now().Unix()), "credkeeper_fleet_target_credential_expiry_timestamp_seconds", harness.TargetLabel(secretB))
	assert.LessOrEqual(t, seriesOf(t, leader, secretB), 40)
	assert.Empty(t, second.requests(t, harness.Query{Verb: "get", Resource: "secrets"}), "a standby fetched a credential")

	// Each has a guard of its own.
	home.edit(t, secretB, "root-ca.crt", a.CA.PEM)
	leader.WaitForMetric(t, 1, "credkeeper_root_ca_held", harness.TargetLabel(secretB))
	leader.WaitForMetric(t, 0, "credkeeper_root_ca_held", harness.TargetLabel(secretA))
	b.WaitForRootCA(t, b.Namespace(t), bundle)
	bundle = harness.Bundle(b.CA, a.CA)
	home.edit(t, secretB, "root-ca.crt", bundle)
	b.WaitForRootCA(t, metav1.NamespaceDefault, bundle)

	// Another server is another cluster, and the first is left alone.
	moved := newSite(t, b.Cluster, kubeSystem)
	home.edit(t, secretA, "kubeconfig", harness.KubeconfigData(t, moved.config))
	moved.waitForRequest(t, harness.Query{Verb: "watch", Resource: "namespaces"})
	left := a.createToken(t, longAgo)
	home.DeleteSecret(t, secretA)
	harness.Eventually(t, "the series to go", func() error { return harness.Equal(seriesOf(t, leader, secretA), 0) })

	assert.Zero(t, leader.Stop(t))
	standby.WaitUntilServing(t, secretB)
	b.expectCleaning(t)
	assert.True(t, a.SecretExists(t, left))
	assert.Empty(t, append(a.requests(t, harness.Query{Verb: "delete", Resource: "configmaps"}), moved.requests(t, harness.Query{Verb: "delete"})...))
	for _, request := range home.requests(t, harness.Query{}) {
		assert.Contains(t, []string{"", "secrets", "leases", "events"}, request.Object.Resource, "a controller ran at home")
	}
}

func TestFleetFollowsEditsAndKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inNamespace(t)
	bundle, _ := target.newBundle(t)
	secret := home.secretFor(t, "a", target)
	secret.Data["root-ca.crt"] = bundle
	secret = home.PutSecret(t, secret)
	d := home.start(t, "--token-secret-namespace="+target.namespace)
	d.WaitUntilServing(t, secret)
	target.WaitForRootCA(t, target.namespace, bundle)

	good := harness.KubeconfigData(t, target.config)
	for _, bad := range []struct {
		key         string
		value, back []byte
	}{
		{"kubeconfig", []byte("{broken"), good},
		{"kubeconfig", harness.KubeconfigData(t, target.WithToken("unknown")), good},
		{"root-ca.crt", bundle[:len(bundle)-100], bundle},
	} {
		home.edit(t, secret, bad.key, bad.value)
		d.WaitForMetric(t, 1, targetRefused)
		target.expectCleaning(t)
		target.WaitForRootCA(t, target.namespace, bundle)
		home.edit(t, secret, bad.key, bad.back)
		d.WaitForMetric(t, 0, targetRefused)
	}
	assert.Equal(t, secret.UID, home.WaitForEvent(t, secret, "TargetRefused").InvolvedObject.UID)

	next := newSite(t, shared, target.namespace)
	home.edit(t, secret, "kubeconfig", harness.KubeconfigData(t, next.config))
	d.WaitForLog(t, "Took up changed credentials", `target="`+home.namespace+`/a"`)
	next.waitForRequest(t, harness.Query{Verb: "delete", Name: target.expectCleaning(t).Name})
	assert.Empty(t, append(next.requests(t, harness.Query{Verb: "list"}), next.requests(t, harness.Query{Verb: "watch"})...))

	home.Annotate(t, secret, "credkeeper.dev/paused", "true")
	d.WaitForMetric(t, 1, fleetTargets, "state=paused")
	due := target.createToken(t, longAgo)
	harness.Consistently(t, time.Second, "no deletion while paused", func() error { return harness.Equal(target.SecretExists(t, due), true) })
	home.Annotate(t, secret, "credkeeper.dev/paused", "false")
	target.WaitForDeletion(t, due)
}

func TestFleetVerifiesAnotherAddressUnderTheKubeconfigsName(t *testing.T) {
	t.Parallel()
	home := asHome(t)
	d := home.start(t)
	secrets := map[string]*corev1.Secret{}
	for _, name := range []string{"kubernetes.default.svc", "other.invalid"} {
		target := inNamespace(t)
		target.config.Host = "https://" + name + ":8443"
		secret := home.secretFor(t, name, target)
		secret.Annotations["credkeeper.dev/server"] = shared.URL
		secrets[name] = home.PutSecret(t, secret)
	}
	d.WaitUntilServing(t, secrets["kubernetes.default.svc"])
	assert.Contains(t, home.WaitForEvent(t, secrets["other.invalid"], "TargetUnreachable").Message, "its certificate is not for")
}

func TestFleetInAllNamespacesTakesAnAllowedProxyAndADryRun(t *testing.T) {
	t.Parallel()
	home, target := newSite(t, shared, shared.Namespace(t)), inNamespace(t)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		far, farErr := net.Dial("tcp", strings.TrimPrefix(shared.URL, "https://"))
		near, _, nearErr := http.NewResponseController(w).Hijack()
		if assert.NoError(t, errors.Join(farErr, nearErr)) {
			defer far.Close()
			defer near.Close()
			_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(near, far) }()
			_, _ = io.Copy(far, near)
		}
	}))
	t.Cleanup(proxy.Close)
	// Only the proxy can reach this address.
	target.config.Host = "https://" + harness.FreeAddress(t)
	secret := home.secretFor(t, "a", target)
	secret.Labels = map[string]string{"fleet": home.namespace}
	secret.Data["kubeconfig"] = bytes.Replace(secret.Data["kubeconfig"], []byte("server: "), []byte("proxy-url: "+proxy.URL+"\n    server: "), 1)
	d := home.start(t, "--fleet-namespaces=*", "--fleet-selector=fleet="+home.namespace, "--fleet-allow-proxy-url", "--dry-run")
	d.WaitUntilServing(t, home.PutSecret(t, secret))
	d.WaitForLog(t, "Dry run, not sending a write", target.namespace)
	assert.Empty(t, append(home.requests(t, harness.Query{WritesOnly: true}), target.requests(t, harness.Query{WritesOnly: true})...))
}

func TestFleetTrustsNoSecret(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inNamespace(t)
	_, token := target.ServiceAccount(t, target.namespace, "powerless")
	plain, ran := string(harness.KubeconfigData(t, target.WithToken(token))), filepath.Join(t.TempDir(), "ran")
	var redirected atomic.Int64
	elsewhere := shared.CA.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { redirected.Add(1) }))
	redirect := shared.CA.Serve(t, http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	d := home.start(t, "-v=10")

	cases := []struct{ old, new, reason, cause string }{
		{"token: " + token, fmt.Sprintf("exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: /bin/touch, args: [%q]}", ran), "TargetRefused", "exec"},
		{"token: " + token, "tokenFile: " + harness.WriteFile(t, "token", []byte(token)), "TargetRefused", "tokenFile"},
		{"token: " + token, "{}", "TargetRefused", "no credential"},
		{"https://", "http://", "TargetRefused", "http://"},
		{"server: ", "proxy-url: " + elsewhere.URL + "\n    server: ", "TargetRefused", "--fleet-allow-proxy-url"},
		{shared.URL, redirect.URL, "TargetUnreachable", "redirect"},
		{token, token + "x", "TargetUnreachable", "401"},
		{"", "", "TargetNotReady", rootCAPublisher},
	}
	var secrets []*corev1.Secret
	for i, c := range cases {
		secret := home.secretFor(t, fmt.Sprint("case-", i), target)
		secret.Data["kubeconfig"] = []byte(strings.Replace(plain, c.old, c.new, 1))
		secrets = append(secrets, home.PutSecret(t, secret))
	}
	for i, c := range cases {
		message := home.WaitForEvent(t, secrets[i], c.reason).Message
		assert.Contains(t, message, c.cause)
		assert.False(t, harness.Leaks(d.Log(t)+message, token))
		d.WaitForMetric(t, 0, targetUp, harness.TargetLabel(secrets[i]))
	}
	assert.NoFileExists(t, ran)
	assert.Zero(t, redirected.Load())
	assert.Empty(t, home.requests(t, harness.Query{Namespace: target.namespace}), "home's credential was used")
	d.WaitUntilReady(t)
}

// watchingWriter notes whether a reply holds some bytes.
type watchingWriter struct {
	http.ResponseWriter
	secret []byte
	seen   *atomic.Bool
}

func (w watchingWriter) Write(data []byte) (int, error) {
	w.seen.CompareAndSwap(false, bytes.Contains(data, w.secret))
	return w.ResponseWriter.Write(data)
}

func (w watchingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestFleetOfClusterAPINeverGetsACAKey(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inNamespace(t)
	key, sent := []byte("the-private-key-of-the-ca"), &atomic.Bool{}
	home.config = home.Intercept(t, home.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(watchingWriter{w, key, sent}, r)
	})
	put := func(name string, data map[string][]byte) *corev1.Secret {
		secret := home.secretFor(t, name, target)
		secret.Type, secret.Labels, secret.Data = "cluster.x-k8s.io/secret", map[string]string{"cluster.x-k8s.io/cluster-name": "edge"}, data
		return home.PutSecret(t, secret)
	}
	put("edge-ca", map[string][]byte{"tls.key": key})
	d := home.start(t, "--fleet-source=cluster-api")
	d.WaitUntilReady(t)
	put("edge-sa", map[string][]byte{"tls.key": key})
	d.WaitUntilServing(t, put("edge-kubeconfig", map[string][]byte{"value": harness.KubeconfigData(t, target.config)}))
	d.WaitForMetric(t, 1, fleetTargets)
	assert.Contains(t, home.output(t, 1, home.config, "status", "--fleet-source=cluster-api", "--fleet-target="+home.namespace+"/edge-ca"), "it is not among")
	assert.False(t, sent.Load())
}

func TestFleetShardsShareTheTargets(t *testing.T) {
	t.Parallel()
	const targets = 12
	home := asHome(t)
	var secrets []*corev1.Secret
	for i := range targets {
		secrets = append(secrets, home.PutSecret(t, home.secretFor(t, fmt.Sprint("cluster-", i), inNamespace(t))))
	}
	shards := []*harness.Daemon{home.start(t, "--fleet-shard=0/2"), home.start(t, "--fleet-shard=1/2")}
	shards[0].WaitForMetric(t, 1, leaderMetric, "name=credkeeper-fleet")
	shards[1].WaitForMetric(t, 1, leaderMetric, "name=credkeeper-fleet-1")
	harness.Eventually(t, "all to be served", func() error {
		first, _ := shards[0].Metric(t.Context(), fleetTargets, "state=serving")
		second, _ := shards[1].Metric(t.Context(), fleetTargets, "state=serving")
		return harness.Equal(first+second, targets)
	})
	for _, secret := range secrets {
		assert.NotEqual(t, seriesOf(t, shards[0], secret) > 0, seriesOf(t, shards[1], secret) > 0, secret.Name)
	}
	status := home.output(t, 0, home.config, append([]string{"status"}, home.flags...)...)
	assert.Regexp(t, `/credkeeper-fleet\)\nLeader: +\S+_\S+ \(Lease \S+/credkeeper-fleet-1\)\n\n`, status)
	// Another fleet under the same Lease would be idle.
	home.start(t, "--fleet-selector=other").WaitForLog(t, "ControllersDiffer")
}
