package tokencleaner

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	bootstrapsecrets "k8s.io/cluster-bootstrap/util/secrets"
	"pgregory.net/rapid"
)

func TestPropertyOnlyTokensThatTheServerRejectsAreDeleted(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	span := rapid.Map(rapid.Int64Range(0, int64(2*time.Hour)), func(n int64) time.Duration { return time.Duration(n) })
	rapid.Check(t, func(t *rapid.T) {
		zone := time.FixedZone("", 900*rapid.IntRange(-48, 56).Draw(t, "zone"))
		expires := now.Add(span.Draw(t, "later") - span.Draw(t, "earlier")).In(zone)
		layout := rapid.SampledFrom([]string{time.RFC3339, time.RFC3339Nano, time.RFC3339 + "\n", time.DateOnly, time.DateTime, ""}).Draw(t, "layout")
		s := secret(expires.Format(layout))
		s.Type = rapid.SampledFrom([]corev1.SecretType{corev1.SecretTypeBootstrapToken, corev1.SecretTypeOpaque}).Draw(t, "type")
		config := Config{GracePeriod: span.Draw(t, "grace"), MalformedGracePeriod: span.Draw(t, "malformed grace")}
		reported := now.Add(-span.Draw(t, "reported"))

		why, remaining := decide(summarize(s), config, reported, now)
		isToken := s.Type == corev1.SecretTypeBootstrapToken
		switch {
		case why != "" && (!isToken || !bootstrapsecrets.HasExpired(s, now)):
			t.Fatalf("deleted as %s, though it is no expired token", why)
		case why == "" && (remaining > 0) != (isToken && layout != ""):
			t.Fatalf("it has %v left", remaining)
		case remaining > 0:
			early, _ := decide(summarize(s), config, reported, now.Add(remaining-1))
			due, _ := decide(summarize(s), config, reported, now.Add(remaining))
			if look := nextLook(remaining); early != "" || due == "" || look <= 0 || look > remaining {
				t.Fatalf("with %v left: %q just before, %q when due, next look in %v", remaining, early, due, look)
			}
		}
	})
}
