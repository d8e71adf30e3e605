package e2e

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

// startRenewingGateway has the requestor fill the Secret that the gateway's token comes from.
func (s *site) startRenewingGateway(t *testing.T, p *harness.Prometheus, args ...string) gateway {
	t.Helper()
	return s.startGateway(t, append(append(args, p.Flags()...), controllers(tokenRequestor),
		"--token-requestor-namespaces="+s.namespace, "--prometheus-token-secret="+s.namespace+"/requested")...)
}

// load queries steadily, for two minutes at most. Its stop returns the first failure.
func (g gateway) load(t *testing.T) (answered *atomic.Int64, stop func() error) {
	t.Helper()
	const callers, interval = 4, 20 * time.Millisecond
	running, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	answered = new(atomic.Int64)
	var group errgroup.Group
	for range callers {
		group.Go(func() error {
			for tick := time.Tick(interval); running.Err() == nil; <-tick {
				if _, _, err := g.api.Query(t.Context(), "vector(1)", time.Time{}); err != nil {
					return err
				}
				answered.Add(1)
			}
			return nil
		})
	}
	return answered, func() error { cancel(); return group.Wait() }
}

// Depends on the version: KCM issues the legacy token, and 1.37 is tested with a newer Prometheus.
func TestFromALegacyTokenToNone(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	p := s.StartPrometheus(t, harness.PrometheusOptions{})
	user, secret := s.request(t, harness.PrometheusTokenKey)
	legacy := harness.LegacySecret(s.namespace, "pasted", "app")
	legacyToken := s.IssueLegacyToken(t, legacy)
	require.Equal(t, legacyRow{Name: "pasted", Exempt: "made-by-hand", Pods: []string{}}, s.legacyTokens(t)["pasted"])
	harness.Eventually(t, "the legacy token to work", func() error { return harness.Equal(s.WhoIs(t, legacyToken), user) })
	lastUsed, err := time.Parse(time.DateOnly, s.legacyTokens(t)["pasted"].LastUsed)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now(), lastUsed, 25*time.Hour)

	g := s.startRenewingGateway(t, p)
	token := s.WaitForNewToken(t, secret, harness.PrometheusTokenKey, "")
	p.WaitForCaller(t, user)

	// Each token is another account's, so Prometheus' front can tell which is in use.
	answered, stop := g.load(t)
	accounts := []string{"second", "third", "fourth"}
	for _, account := range accounts {
		next, _ := s.ServiceAccount(t, s.namespace, account)
		s.Annotate(t, secret, accountAnnotation, account)
		token = s.WaitForNewToken(t, secret, harness.PrometheusTokenKey, token)
		p.WaitForCaller(t, next)
		target := int(answered.Load()) + 50
		harness.Eventually(t, "more answers", func() error { return harness.AtLeast(int(answered.Load()), target) })
		callers := p.Callers()
		assert.Equal(t, next, callers[len(callers)-1])
	}
	require.NoError(t, stop())
	t.Logf("%d queries across %d rotations, none failed", answered.Load(), len(accounts))

	require.NotEmpty(t, s.WhoIs(t, token))
	s.DeleteSecret(t, legacy)
	s.DeleteSecret(t, secret)
	assert.Contains(t, s.output(t, 0, s.config, "legacy-tokens"), "There are no legacy tokens.")
	s.WaitForRevocation(t, legacyToken)
	s.WaitForRevocation(t, token)
	g.waitFor(t, http.StatusServiceUnavailable, "/prometheus/api/v1/labels", g.token)
}

func TestNoSecretShowsWithTheRequestorAndGateway(t *testing.T) {
	t.Parallel()
	const neighbour = "another-key-of-the-same-secret"
	s := inNamespace(t)
	_, secret := s.request(t, harness.PrometheusTokenKey)
	s.PatchSecret(t, secret, `{"stringData": {"password": "`+neighbour+`"}}`)
	g := s.startRenewingGateway(t, s.StartPrometheus(t, harness.PrometheusOptions{}), "-v=10")
	token := s.WaitForNewToken(t, secret, harness.PrometheusTokenKey, "")
	g.waitFor(t, http.StatusOK, "/prometheus/api/v1/labels", g.token)
	s.Annotate(t, secret, ttlAnnotation, token)
	s.WaitForEvent(t, secret, "TokenRequestInvalid")

	metrics := page(t, g.Daemon, "/metrics")
	events, err := s.Client.CoreV1().Events(s.namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Zero(t, g.Stop(t))
	require.Contains(t, g.Log(t), "/serviceaccounts/app/token", "requests are not being logged")
	shown := g.Log(t) + metrics + events.String()
	for name, value := range map[string]string{"the issued token": signature(token), "the caller's token": signature(g.token), "another key": neighbour} {
		assert.False(t, harness.Leaks(shown, value), "%s shows", name)
	}
}
