package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestNoSecretShowsAtAnyVerbosity(t *testing.T) {
	t.Parallel()
	// Without the cache, Secrets arrive in replies, whose bodies client-go logs.
	for format, cache := range map[string]string{"text": "true", "json": "false"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			s := inNamespace(t)
			s.useServiceAccount(t, s.namespace)
			p := s.StartPrometheus(t, harness.PrometheusOptions{})
			_, accepted := s.ServiceAccount(t, s.namespace, "reader")
			const rejected = "no-server-knows-this-token"
			malformed := s.createToken(t, "2027-01-05")

			d := s.start(t, append(p.Flags(), controllers("*"), s.putPrometheusToken(t, accepted),
				"-v=10", "--logging-format="+format, "--target-disable-cache="+cache)...)
			waitForTokenStatus(t, d, "accepted")
			s.putPrometheusToken(t, rejected)
			waitForTokenStatus(t, d, "rejected")
			expired := s.expectCleaning(t)
			s.WaitForEvent(t, expired, "ExpiredAtCreation")
			s.WaitForEvent(t, malformed, "MalformedExpiration")

			metrics, err := harness.Get(t.Context(), d.URL+"/metrics")
			require.NoError(t, err)
			events, err := s.Client.CoreV1().Events(s.namespace).List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			require.Zero(t, d.Stop(t))
			log := d.Log(t)
			require.Contains(t, log, "/api/v1/namespaces/"+s.namespace+"/secrets", "requests are not being logged")

			for place, text := range map[string]string{"the log": log, "the metrics": metrics, "an Event": events.String()} {
				for name, secret := range map[string]string{
					"the daemon's own token":      signature(s.config.BearerToken),
					"the Prometheus token":        signature(accepted),
					"a rejected Prometheus token": rejected,
					"an expired bootstrap token":  string(expired.Data["token-secret"]),
					"a malformed bootstrap token": string(malformed.Data["token-secret"]),
				} {
					assert.False(t, harness.Leaks(text, secret), "%s is in %s", name, place)
				}
			}
			if format == "json" {
				for line := range strings.Lines(log) {
					assert.True(t, json.Valid([]byte(line)), "not JSON: %s", line)
				}
			}
		})
	}
}

// signature returns the part of a JWT that nobody can guess.
func signature(jwt string) string { return jwt[strings.LastIndexByte(jwt, '.')+1:] }
