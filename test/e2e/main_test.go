// Package e2e tests the built binary against real servers.
//
// CI runs every test on one version of Kubernetes, and only the marked tests on the others (`make test-version`).
// Mark a test whose outcome rests on what the API server, etcd or KCM of one version does. To do so, put a
// comment right above the test that begins with "Depends on the version:" and gives the reason.
package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	tokenCleaner    = "token-cleaner-controller"
	rootCAPublisher = "root-ca-certificate-publisher-controller"
	legacyTracking  = "legacy-token-tracking-controller"
	prometheusToken = "prometheus-token-controller"

	kubeSystem = metav1.NamespaceSystem
)

// shared serves the tests whose daemons stay within a namespace of their own.
var shared *harness.Cluster

func TestMain(m *testing.M) {
	err := harness.Run(context.Background(), func(t harness.T) {
		harness.Binary(t)
		shared = harness.StartCluster(t, harness.ClusterOptions{})
		m.Run()
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// controllers returns the --controllers flag. The controller that $E2E_OFF
// names is turned off, to show that its tests fail without it.
func controllers(names ...string) string {
	if off := os.Getenv("E2E_OFF"); off != "" {
		// The others stay on: a daemon with no controller would not even start.
		names = []string{"*", "-" + off}
	}
	return "--controllers=" + strings.Join(names, ",")
}

// site is where a test's daemons run. Its user tells their requests apart
// from all others in the audit log.
type site struct {
	*harness.Cluster
	namespace string
	user      string
	config    *rest.Config
	flags     []string
}

// inNamespace confines a test's daemons to a new namespace of the shared cluster.
func inNamespace(t *testing.T) *site {
	t.Helper()
	s := newSite(t, shared, shared.Namespace(t))
	s.flags = []string{"--target-namespace=" + s.namespace, "--token-secret-namespace=" + s.namespace}
	return s
}

// inOwnCluster gives a test a control plane, which costs a few seconds.
func inOwnCluster(t *testing.T) *site {
	t.Helper()
	return newSite(t, harness.StartCluster(t, harness.ClusterOptions{}), kubeSystem)
}

func newSite(t *testing.T, c *harness.Cluster, namespace string) *site {
	t.Helper()
	user := "daemon-" + rand.String(8)
	return &site{Cluster: c, namespace: namespace, user: user, config: c.User(t, user, "system:masters")}
}

func (s *site) args(t *testing.T, args []string) []string {
	t.Helper()
	return slices.Concat([]string{"--kubeconfig=" + harness.Kubeconfig(t, s.config)}, s.flags, args)
}

func (s *site) start(t *testing.T, args ...string) *harness.Daemon {
	t.Helper()
	return harness.StartDaemon(t, s.args(t, args)...)
}

// refusal runs a daemon that should exit non-zero with nothing written, and
// returns what it printed.
func (s *site) refusal(t *testing.T, args ...string) string {
	t.Helper()
	d := harness.LaunchDaemon(t, nil, s.args(t, args)...)
	if code := d.Wait(t); code <= 0 {
		t.Errorf("the exit code is %d, want a failure", code)
	}
	if writes := s.requests(t, harness.Query{WritesOnly: true}); len(writes) > 0 {
		t.Errorf("a refused start wrote: %+v", writes)
	}
	return d.Log(t)
}

func (s *site) requests(t *testing.T, query harness.Query) []harness.Request {
	t.Helper()
	query.User = s.user
	return s.Requests(t, query)
}

func (s *site) waitForRequest(t *testing.T, query harness.Query) harness.Request {
	t.Helper()
	query.User = s.user
	return s.WaitForRequest(t, query)
}

func (s *site) createToken(t *testing.T, expiration string) *corev1.Secret {
	t.Helper()
	return s.PutSecret(t, harness.BootstrapToken(s.namespace, expiration))
}

// expectCleaning waits for the cleaner to delete a token that is made for it.
func (s *site) expectCleaning(t *testing.T) *corev1.Secret {
	t.Helper()
	token := s.createToken(t, "2020-01-01T00:00:00Z")
	s.WaitForDeletion(t, token)
	return token
}

// newBundle returns a bundle of its own that verifies the server, and the flag
// that publishes it.
func (s *site) newBundle(t *testing.T) (bundle []byte, flag string) {
	t.Helper()
	bundle = harness.Bundle(s.CA, harness.NewCA(t, "next"))
	return bundle, rootCAFlag(t, bundle)
}

func rootCAFlag(t *testing.T, content []byte) string {
	t.Helper()
	return "--root-ca-file=" + harness.WriteFile(t, "bundle.pem", content)
}

func configMap(namespace, name string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: data}
}

func rootCA(namespace string, bundle []byte) *corev1.ConfigMap {
	return configMap(namespace, harness.RootCAConfigMap, map[string]string{"ca.crt": string(bundle)})
}
