package e2e

import (
	"net/http"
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
	tokensMetric    = "credkeeper_bootstrap_tokens"
	deletionsMetric = "credkeeper_bootstrap_token_deletions_total"
	syncsMetric     = "credkeeper_controller_syncs_total"
)

// startCleaner resyncs so rarely that only a timer or a retry can pass a test.
func (s *site) startCleaner(t *testing.T, args ...string) *harness.Daemon {
	t.Helper()
	d := s.start(t, append(args, controllers(tokenCleaner), "--token-secret-resync=1h")...)
	d.WaitUntilReady(t)
	return d
}

// deletedAfter returns how long after since the daemon deleted token.
func (s *site) deletedAfter(t *testing.T, token *corev1.Secret, since time.Time) time.Duration {
	t.Helper()
	s.WaitForDeletion(t, token)
	return s.waitForRequest(t, harness.Query{Verb: "delete", Name: token.Name}).Received.Sub(since)
}

func expiry(t *testing.T, token *corev1.Secret) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339, string(token.Data["expiration"]))
	require.NoError(t, err)
	return at
}

// Depends on the version: the server selects Secrets by their type.
func TestTokenCleanerDeletesAtExpiryAndNothingElse(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	opaque := harness.BootstrapToken(s.namespace, harness.In(-time.Hour))
	opaque.Type = corev1.SecretTypeOpaque
	survivors := []*corev1.Secret{
		s.PutSecret(t, opaque),
		s.createToken(t, ""),
		s.createToken(t, harness.In(time.Hour)),
		s.PutSecret(t, harness.BootstrapToken(s.Namespace(t), harness.In(-time.Hour))),
	}
	d := s.startCleaner(t)

	token := s.createToken(t, harness.In(4*time.Second))
	delay := s.deletedAfter(t, token, expiry(t, token))
	t.Logf("deleted %v after its expiry", delay)
	assert.Positive(t, delay)
	assert.Less(t, delay, 10*time.Second)

	for _, survivor := range survivors {
		assert.True(t, s.SecretExists(t, survivor), "%s/%s of type %s", survivor.Namespace, survivor.Name, survivor.Type)
	}
	d.WaitForLog(t, token.Name)
	d.WaitForMetric(t, 1, deletionsMetric, "reason=expired")
	d.WaitForMetric(t, 1, tokensMetric, "state=live")
	d.WaitForMetric(t, 1, tokensMetric, "state=never_expiring")
	watch := s.waitForRequest(t, harness.Query{Verb: "watch", Resource: "secrets"})
	assert.Contains(t, watch.URI, "fieldSelector=type%3Dbootstrap.kubernetes.io%2Ftoken")
}

func TestTokenCleanerWaitsOutTheGracePeriod(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.startCleaner(t, "--token-cleaner-grace-period=3s")
	token := s.createToken(t, harness.In(2*time.Second))
	assert.GreaterOrEqual(t, s.deletedAfter(t, token, expiry(t, token)), 3*time.Second)
}

func TestTokenCleanerReportsMalformedExpirations(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d := s.startCleaner(t)
	for _, expiration := range []string{harness.In(time.Hour) + "\n", "2027-01-05", "2027-01-05 10:00:00"} {
		event := s.WaitForEvent(t, s.createToken(t, expiration), "MalformedExpiration")
		assert.Equal(t, corev1.EventTypeWarning, event.Type)
		assert.Regexp(t, `\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`, event.Message, "the expected form")
	}
	s.expectCleaning(t)
	d.WaitForMetric(t, 3, tokensMetric, "state=malformed")
}

func TestTokenCleanerDeletesMalformedTokensAfterTheirGrace(t *testing.T) {
	t.Parallel()
	for _, grace := range []time.Duration{0, 3 * time.Second} {
		t.Run(grace.String(), func(t *testing.T) {
			t.Parallel()
			s := inNamespace(t)
			d := s.startCleaner(t, "--token-cleaner-malformed-grace-period="+grace.String())
			token := s.createToken(t, "2027-01-05")
			assert.GreaterOrEqual(t, s.deletedAfter(t, token, token.CreationTimestamp.Time), grace)
			d.WaitForMetric(t, 1, deletionsMetric, "reason=malformed")
		})
	}
}

func TestTokenCleanerPointsToTheIssuersClock(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d := s.startCleaner(t)
	event := s.WaitForEvent(t, s.expectCleaning(t), "ExpiredAtCreation")
	assert.Equal(t, corev1.EventTypeWarning, event.Type)
	assert.Contains(t, event.Message, "clock")
	d.WaitForMetric(t, 1, deletionsMetric, "reason=expired_at_creation")
}

// Depends on the version: the server checks a delete's preconditions.
func TestTokenCleanerLosesARaceGracefully(t *testing.T) {
	t.Parallel()
	for name, race := range map[string]struct {
		remove, renew bool
		code          int
	}{
		"extended":  {renew: true, code: http.StatusConflict},
		"recreated": {remove: true, renew: true, code: http.StatusConflict},
		"deleted":   {remove: true, code: http.StatusNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := inNamespace(t)
			var held atomic.Int32
			release := make(chan struct{})
			s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Method == http.MethodDelete {
					held.Add(1)
					select {
					case <-release:
					case <-t.Context().Done():
					}
				}
				next.ServeHTTP(w, r)
			})
			d := s.startCleaner(t)
			token := s.createToken(t, harness.In(-time.Hour))
			harness.Eventually(t, "the delete to be on its way", func() error { return harness.AtLeast(int(held.Load()), 1) })

			if race.remove {
				require.NoError(t, s.Client.CoreV1().Secrets(s.namespace).Delete(t.Context(), token.Name, metav1.DeleteOptions{}))
			}
			if race.renew {
				token.Data["expiration"] = []byte(harness.In(time.Hour))
				s.PutSecret(t, token)
			}
			close(release)

			assert.Equal(t, race.code, s.waitForRequest(t, harness.Query{Verb: "delete"}).Response.Code)
			s.expectCleaning(t)
			assert.Equal(t, race.renew, s.SecretExists(t, token))
			d.WaitForMetric(t, 1, deletionsMetric)
			d.WaitForMetric(t, 0, syncsMetric, "controller="+tokenCleaner, "result=error")
		})
	}
}

func TestTokenCleanerRetriesAFailedDelete(t *testing.T) {
	t.Parallel()
	const failures = 3
	s := inNamespace(t)
	var deletes atomic.Int32
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodDelete && deletes.Add(1) <= failures {
			http.Error(w, "storage is away", http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	})
	d := s.startCleaner(t)
	s.expectCleaning(t)
	d.WaitForMetric(t, failures, syncsMetric, "controller="+tokenCleaner, "result=error")
}
