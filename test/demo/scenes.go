package main

import (
	"crypto/sha256"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	system           = metav1.NamespaceSystem
	prometheusSecret = "prometheus-token"
)

func (s *stage) cleanTokens() {
	heading("Token cleaner")
	expiry := time.Now().Add(3 * time.Second).UTC().Truncate(time.Second)
	token := s.cluster.PutSecret(s.t, harness.BootstrapToken(system, expiry.Format(time.RFC3339)))
	say("Created %s, which expires at %s.", token.Name, token.Data["expiration"])
	deletion := s.cluster.WaitForRequest(s.t, harness.Query{Verb: "delete", Name: token.Name, Code: 200})
	say("-> deleted %v after its expiry by %s", deletion.Received.Sub(expiry).Round(time.Millisecond), deletion.UserAgent)

	malformed := s.cluster.PutSecret(s.t, harness.BootstrapToken(system, "2027-01-05"))
	say("Created %s with the expiration %q.", malformed.Name, malformed.Data["expiration"])
	event := s.cluster.WaitForEvent(s.t, malformed, "MalformedExpiration")
	say("-> %s %s: %s", event.Type, event.Reason, event.Message)
}

func (s *stage) publishRootCA() {
	heading("Root CA publisher")
	namespace := s.cluster.Namespace(s.t)
	say("Created the namespace %s.", namespace)
	published := s.cluster.WaitForRootCA(s.t, namespace, s.bundle)
	say("-> %s written by %v, sha256 %.6x", published.Name, harness.Managers(published), digest(published.Data["ca.crt"]))

	published.Data["ca.crt"] = string(harness.NewCA(s.t, "impostor").PEM)
	edited := s.cluster.PutConfigMap(s.t, published)
	say("Replaced its CA with another, sha256 %.6x.", digest(edited.Data["ca.crt"]))
	repaired := s.cluster.WaitForRootCA(s.t, namespace, s.bundle)
	say("-> repaired, sha256 %.6x", digest(repaired.Data["ca.crt"]))
}

func digest(bundle string) [sha256.Size]byte { return sha256.Sum256([]byte(bundle)) }

func (s *stage) trackLegacyTokens() {
	heading("Legacy token tracking")
	s.cluster.DeleteConfigMap(s.t, system, harness.TrackingConfigMap)
	say("Deleted %s/%s.", system, harness.TrackingConfigMap)
	s.cluster.WaitForRequest(s.t, harness.Query{Verb: "create", Name: harness.TrackingConfigMap, Code: 201})
	tracking, err := s.cluster.Client.CoreV1().ConfigMaps(system).Get(s.t.Context(), harness.TrackingConfigMap, metav1.GetOptions{})
	harness.Check(s.t, err)
	say("-> created again by %v with since=%s", harness.Managers(tracking), tracking.Data["since"])
}

func (s *stage) rotatePrometheusToken() {
	heading("Prometheus token")
	for _, account := range []string{"reader", "next-reader"} {
		user, token := s.cluster.ServiceAccount(s.t, system, account)
		s.cluster.PutSecret(s.t, harness.PrometheusSecret(system, prometheusSecret, token))
		say("Put a token of the account %s into %s/%s.", account, system, prometheusSecret)
		s.prometheus.WaitForCaller(s.t, user)
		s.daemon.WaitForMetric(s.t, 1, "credkeeper_prometheus_token_status", "status=accepted")
		say("-> Prometheus answered a query from %s", user)
	}
}
