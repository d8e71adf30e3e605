package e2e

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	tokenRequestor = "token-requestor-controller"

	accountAnnotation   = "credkeeper.dev/service-account"
	ttlAnnotation       = "credkeeper.dev/token-ttl"
	audiencesAnnotation = "credkeeper.dev/audiences"
	requestsMetric      = "credkeeper_token_requestor_secrets"
	renewalsMetric      = "credkeeper_token_requestor_renewals_total"
)

func (s *site) startRequestor(t *testing.T, args ...string) *harness.Daemon {
	t.Helper()
	return s.start(t, append(args, controllers(tokenRequestor), "--token-requestor-namespaces="+s.namespace)...)
}

// request creates the account "app", and a Secret that asks for its token.
func (s *site) request(t *testing.T, key string) (user string, secret *corev1.Secret) {
	t.Helper()
	user, _ = s.ServiceAccount(t, s.namespace, "app")
	return user, s.PutSecret(t, harness.RequestSecret(s.namespace, "requested", "app", key))
}

type claims struct {
	Audiences []string `json:"aud"`
	Issued    int64    `json:"iat"`
	Expires   int64    `json:"exp"`
}

func claimsOf(t *testing.T, token string) (c claims) {
	t.Helper()
	payload, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(payload, &c))
	return c
}

func (c claims) lifetime() time.Duration { return time.Duration(c.Expires-c.Issued) * time.Second }

// Depends on the version: the server chooses a token's claims.
func TestRequestorReissuesOnEachChange(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	user, secret := s.request(t, "")
	s.PatchSecret(t, secret, `{"stringData": {"url": "kept"}}`)
	s.startRequestor(t, "--token-requestor-audiences=vault")
	token := s.WaitForNewToken(t, secret, "token", "")
	assert.Equal(t, user, s.WhoIs(t, token))
	assert.Equal(t, time.Hour, claimsOf(t, token).lifetime())

	s.PatchSecret(t, secret, `{"data": {"token": null}}`)
	s.WaitForNewToken(t, secret, "token", token)
	s.PatchSecret(t, secret, `{"stringData": {"token": "altered"}}`)
	token = s.WaitForNewToken(t, secret, "token", "altered")

	require.NoError(t, s.Client.CoreV1().ServiceAccounts(s.namespace).Delete(t.Context(), "app", metav1.DeleteOptions{}))
	s.ServiceAccount(t, s.namespace, "app")
	token = s.WaitForNewToken(t, secret, "token", token)
	harness.Eventually(t, "the new account's token", func() error { return harness.Equal(s.WhoIs(t, token), user) })

	s.Annotate(t, secret, ttlAnnotation, "10m")
	token = s.WaitForNewToken(t, secret, "token", token)
	assert.Equal(t, 10*time.Minute, claimsOf(t, token).lifetime())
	s.Annotate(t, secret, audiencesAnnotation, "vault")
	token = s.WaitForNewToken(t, secret, "token", token)
	assert.Equal(t, []string{"vault"}, claimsOf(t, token).Audiences)

	s.Annotate(t, secret, "credkeeper.dev/token-key", "next")
	s.WaitForNewToken(t, secret, "next", "")
	data := s.CurrentSecret(t, secret).Data
	assert.Equal(t, token, string(data["token"]))
	assert.Equal(t, "kept", string(data["url"]))
}

func TestRequestorNamesABadRequestAndKeepsTheToken(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.ServiceAccount(t, s.namespace, "app")
	d := s.startRequestor(t)
	for name, c := range map[string]struct{ annotation, value, reason, names string }{
		"short":    {ttlAnnotation, "9m", "TokenRequestInvalid", ttlAnnotation},
		"long":     {ttlAnnotation, "25h", "TokenRequestInvalid", ttlAnnotation},
		"audience": {audiencesAnnotation, "vault", "TokenRequestInvalid", audiencesAnnotation},
		"foreign":  {accountAnnotation, "kube-system/app", "TokenRequestInvalid", accountAnnotation},
		"missing":  {accountAnnotation, "nobody", "ServiceAccountMissing", `"nobody"`},
	} {
		secret := s.PutSecret(t, harness.RequestSecret(s.namespace, name, "app", ""))
		token := s.WaitForNewToken(t, secret, "token", "")
		s.Annotate(t, secret, c.annotation, c.value)
		event := s.WaitForEvent(t, secret, c.reason)
		assert.Equal(t, corev1.EventTypeWarning, event.Type)
		assert.Contains(t, event.Message, c.names)
		assert.Equal(t, token, string(s.CurrentSecret(t, secret).Data["token"]), name)
	}
	d.WaitForMetric(t, 5, requestsMetric, "state=invalid")
	s.ServiceAccount(t, s.namespace, "nobody")
	d.WaitForMetric(t, 1, requestsMetric, "state=fresh")
}

func TestRequestorRetriesAFailedRenewal(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	broken := s.breakable(t, "/serviceaccounts/app/token")
	broken.Store(true)
	_, secret := s.request(t, "")
	d := s.startRequestor(t)
	d.WaitForMetricAtLeast(t, 2, renewalsMetric, "result=error")
	d.WaitForMetric(t, 1, requestsMetric, "state=failing")
	broken.Store(false)
	s.WaitForNewToken(t, secret, "token", "")
	d.WaitForMetric(t, 0, requestsMetric, "state=failing")
}

func TestRequestorReissuesNothingAfterAHandoverOrARestart(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	_, secret := s.request(t, "")
	leader := s.startRequestor(t)
	token := s.WaitForNewToken(t, secret, "token", "")
	next := s.peer(t)
	standby := next.startRequestor(t)
	standby.WaitUntilReady(t)

	require.Zero(t, leader.Stop(t))
	standby.WaitForMetric(t, 1, requestsMetric, "state=fresh")
	require.Zero(t, standby.Stop(t))
	next.startRequestor(t).WaitForMetric(t, 1, requestsMetric, "state=fresh")

	issued := harness.Query{Verb: "create", Resource: "serviceaccounts", Code: http.StatusCreated}
	assert.Len(t, s.requests(t, issued), 1)
	assert.Empty(t, next.requests(t, issued))
	assert.Equal(t, token, string(s.CurrentSecret(t, secret).Data["token"]))
}

// Depends on the version: the server shortens a token's lifetime.
func TestRequestorGoesByTheGrantedLifetimeInItsOwnNamespaces(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.ClusterOptions{APIServerFlags: []string{"--service-account-max-token-expiration=1h"}})
	s, unlisted := newSite(t, c, c.Namespace(t)), newSite(t, c, c.Namespace(t))
	_, ignored := unlisted.request(t, "")
	_, secret := s.request(t, "")
	s.Annotate(t, secret, ttlAnnotation, "24h")
	assert.Contains(t, s.refusal(t, controllers(tokenRequestor)), "--token-requestor-namespaces")

	d := s.startRequestor(t)
	granted := claimsOf(t, s.WaitForNewToken(t, secret, "token", ""))
	assert.Equal(t, time.Hour, granted.lifetime())
	renewAt, err := time.Parse(time.RFC3339, s.CurrentSecret(t, secret).Annotations["credkeeper.dev/token-renew-at"])
	require.NoError(t, err)
	assert.WithinDuration(t, time.Unix(granted.Issued, 0).Add(48*time.Minute), renewAt, 3*time.Minute)
	d.WaitForMetric(t, float64(granted.Expires), "credkeeper_token_requestor_nearest_expiry_timestamp_seconds")

	assert.Empty(t, s.CurrentSecret(t, ignored).Data)
	for _, request := range s.requests(t, harness.Query{Resource: "secrets"}) {
		assert.Equal(t, s.namespace, request.Object.Namespace)
	}
}
