package e2e

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	heldMetric       = "credkeeper_root_ca_held"
	namespacesMetric = "credkeeper_root_ca_namespaces"
	inClusterName    = "kubernetes.default.svc"
	// canaryPeriod is how long a bundle stays in one namespace before it goes to all.
	canaryPeriod = 2 * time.Second
)

// publish starts a publisher on a file that holds bundle, and returns the file's path.
func (s *site) publish(t *testing.T, bundle []byte, args ...string) (*harness.Daemon, string) {
	t.Helper()
	path := harness.WriteFile(t, "bundle.pem", bundle)
	return s.start(t, append(args, controllers(rootCAPublisher), "--root-ca-file="+path)...), path
}

func (s *site) publishedIn(t *testing.T, namespace string) *corev1.ConfigMap {
	t.Helper()
	published, err := s.Client.CoreV1().ConfigMaps(namespace).Get(t.Context(), harness.RootCAConfigMap, metav1.GetOptions{})
	require.NoError(t, err)
	return published
}

// connectAsPod shakes hands with the API server, trusting a namespace's ConfigMap alone.
func (s *site) connectAsPod(t *testing.T, namespace string) error {
	t.Helper()
	dialer := tls.Dialer{Config: trusting(&harness.CA{PEM: []byte(s.publishedIn(t, namespace).Data["ca.crt"])})}
	dialer.Config.ServerName = inClusterName
	connection, err := dialer.DialContext(t.Context(), "tcp", strings.TrimPrefix(s.URL, "https://"))
	if err != nil {
		return err
	}
	return connection.Close()
}

func (s *site) events(t *testing.T, namespace, reason string) []corev1.Event {
	t.Helper()
	list, err := s.Client.CoreV1().Events(namespace).List(t.Context(), metav1.ListOptions{FieldSelector: fields.Set{"reason": reason}.String()})
	require.NoError(t, err)
	return list.Items
}

// waitForWarning waits until both an Event and a log line give reason and all of parts.
func (s *site) waitForWarning(t *testing.T, d *harness.Daemon, namespace, reason string, parts ...string) {
	t.Helper()
	d.WaitForLog(t, append(parts, reason)...)
	harness.Eventually(t, "a "+reason+" Event with "+strings.Join(parts, ", "), func() error {
		return harness.Equal(slices.ContainsFunc(s.events(t, namespace, reason), func(event corev1.Event) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(event.Message, part) })
		}), true)
	})
}

// rootCAWrites returns the daemon's attempts in one namespace, or in all if that is empty.
func (s *site) rootCAWrites(t *testing.T, namespace string) []harness.Request {
	t.Helper()
	return s.requests(t, harness.Query{Resource: "configmaps", Namespace: namespace, WritesOnly: true})
}

// Depends on the version: the server reloads its certificate.
func TestRootCARotatesWithNoOutage(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	old, next, tenant := s.CA, harness.NewCA(t, "next"), s.Namespace(t)
	both := harness.Bundle(old, next)
	s.config.CAData = both
	d, path := s.publish(t, old.PEM)
	namespaces := s.waitForRootCAEverywhere(t, old.PEM)
	d.WaitForLog(t, "Keeping the root CA in every namespace")

	step := func(bundle []byte) {
		harness.ReplaceFile(t, path, bundle)
		waiting := s.command(t, s.config, "wait-root-ca", "--root-ca-file="+path)
		harness.Eventually(t, "wait-root-ca to end", func() error {
			require.NoError(t, s.connectAsPod(t, tenant))
			require.NoError(t, s.connectAsPod(t, kubeSystem))
			return harness.Equal(waiting.Exited(), true)
		})
		require.Zero(t, waiting.Wait(t))
		require.Equal(t, string(bundle), s.publishedIn(t, tenant).Data["ca.crt"])
		require.NoError(t, s.connectAsPod(t, tenant))
		d.WaitForMetric(t, namespaces, namespacesMetric, "state=current")
		d.WaitForMetric(t, 1, "credkeeper_root_ca_bundle_info", "fingerprint="+fingerprint(bundle))
	}
	step(both)
	updates := s.requests(t, harness.Query{Resource: "configmaps", Verb: "update"})
	require.Greater(t, len(updates), 1)
	assert.Equal(t, kubeSystem, updates[0].Object.Namespace)
	assert.GreaterOrEqual(t, updates[1].Received.Sub(updates[0].Received), canaryPeriod)

	s.SwapCA(t, next)
	require.NoError(t, s.connectAsPod(t, tenant))
	step(next.PEM)

	const expiries = "credkeeper_root_ca_certificate_expiry_timestamp_seconds"
	d.WaitForMetricAtLeast(t, float64(time.Now().Unix()), expiries, "subject=CN=next")
	_, err := d.Metric(t.Context(), expiries, "subject=CN=kubernetes")
	require.Error(t, err, "the old CA's series should be gone")
	assert.NotContains(t, page(t, d, "/metrics"), tenant)
	assert.Empty(t, s.events(t, kubeSystem, "RootCAHeld"))
}

func TestRootCAHoldsASkippedStep(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	old, next := s.CA, harness.NewCA(t, "next")
	s.config.CAData = harness.Bundle(old, next)
	d, path := s.publish(t, old.PEM)
	s.waitForRootCAEverywhere(t, old.PEM)

	expectHold := func(d *harness.Daemon) {
		s.waitForWarning(t, d, kubeSystem, "RootCAHeld", "CN=kubernetes", "--root-ca-skip-verify")
		d.WaitForMetric(t, 1, heldMetric)
		tenant := s.Namespace(t)
		d.WaitForMetric(t, s.waitForRootCAEverywhere(t, old.PEM), namespacesMetric, "state=behind")
		require.NoError(t, s.connectAsPod(t, tenant))
		require.Empty(t, s.requests(t, harness.Query{Resource: "configmaps", Verb: "update"}))
	}
	harness.ReplaceFile(t, path, next.PEM)
	expectHold(d)
	require.Zero(t, d.Stop(t))
	d, _ = s.publish(t, next.PEM)
	expectHold(d)

	s.SwapCA(t, next)
	s.waitForRootCAEverywhere(t, next.PEM)
	d.WaitForMetric(t, 0, heldMetric)
	require.NoError(t, s.connectAsPod(t, metav1.NamespaceDefault))
}

func TestRootCAGuardAsksByTheInClusterName(t *testing.T) {
	t.Parallel()
	inside := harness.NewCA(t, "inside")
	certificate, key := inside.Issue(t, inClusterName)
	pair := harness.WriteFile(t, "inside.pem", slices.Concat(certificate, key))
	s := newSite(t, harness.StartCluster(t, harness.ClusterOptions{
		APIServerFlags: []string{"--tls-sni-cert-key=" + pair + "," + pair + ":" + inClusterName},
	}), kubeSystem)
	s.PutConfigMap(t, rootCA(kubeSystem, inside.PEM))

	// This bundle verifies the certificate that the daemon itself is shown.
	d, _ := s.publish(t, s.CA.PEM)
	s.waitForWarning(t, d, kubeSystem, "RootCAHeld", "CN=inside")
	s.waitForRootCAEverywhere(t, inside.PEM)
	require.NoError(t, s.connectAsPod(t, metav1.NamespaceDefault))
}

func TestRootCASkipVerifyOverridesTheGuard(t *testing.T) {
	t.Parallel()
	s, wrong := inNamespace(t), harness.NewCA(t, "wrong").PEM
	s.PutConfigMap(t, rootCA(s.namespace, s.CA.PEM))
	s.publish(t, wrong, "--root-ca-skip-verify")
	s.WaitForRootCA(t, s.namespace, wrong)
	assert.ErrorContains(t, s.connectAsPod(t, s.namespace), "unknown authority")
}

func TestRootCAWarnsWhereNeitherBundleVerifies(t *testing.T) {
	t.Parallel()
	s, next := inNamespace(t), harness.NewCA(t, "next inside").PEM
	s.PutConfigMap(t, rootCA(s.namespace, harness.NewCA(t, "inside").PEM))
	d, _ := s.publish(t, next)
	s.WaitForRootCA(t, s.namespace, next)
	s.waitForWarning(t, d, s.namespace, "RootCAUnverified", "another endpoint")
}

func TestRootCAHoldSpreadsNoUnfitCopy(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	_, key := s.CA.Issue(t)
	s.PutConfigMap(t, rootCA(kubeSystem, slices.Concat(s.CA.PEM, key)))
	s.PutConfigMap(t, rootCA(metav1.NamespacePublic, s.CA.PEM))
	d, _ := s.publish(t, harness.NewCA(t, "next").PEM)
	d.WaitForMetric(t, 1, heldMetric)
	s.WaitForRootCA(t, s.Namespace(t), s.CA.PEM)
}

func TestRootCAServesANewNamespaceAheadOfARollout(t *testing.T) {
	t.Parallel()
	const backlog, workers = 100, 16
	s := inOwnCluster(t)
	for range backlog {
		s.PutConfigMap(t, rootCA(s.Namespace(t), s.CA.PEM))
	}
	bundle, flag := s.newBundle(t)
	s.start(t, controllers(rootCAPublisher), flag, "--kube-api-qps=4", "--kube-api-burst=1")
	updates := harness.Query{Resource: "configmaps", Verb: "update"}
	harness.Eventually(t, "the rollout to begin", func() error { return harness.AtLeast(len(s.requests(t, updates)), 2) })

	namespace := s.Namespace(t)
	created := time.Now()
	s.WaitForRootCA(t, namespace, bundle)
	served := s.waitForRequest(t, harness.Query{Resource: "configmaps", Verb: "create", Namespace: namespace}).Received
	sent := s.requests(t, updates)
	require.Less(t, len(sent), backlog, "the rollout was over too soon to show anything")
	ahead := slices.DeleteFunc(sent, func(r harness.Request) bool { return r.Received.Before(created) || r.Received.After(served) })
	t.Logf("served after %v, behind %d updates", served.Sub(created), len(ahead))
	assert.Less(t, len(ahead), workers/2, "it should not queue behind the workers in the rate limiter")
}
