package renewal

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// unhealthySeries returns the value of each series, by its name and its labels' values.
func unhealthySeries(t *testing.T, secrets map[Place]Status) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	expect.NoError(t, registry.Register(NewUnhealthyCollector(UnhealthyConfig{
		Prefix: "test", FewNamespaces: true, WithTarget: true, Secrets: maps.All(secrets),
	})))
	families, err := registry.Gather()
	expect.NoError(t, err)
	series := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name := family.GetName()
			for _, label := range metric.GetLabel() {
				name += " " + label.GetValue()
			}
			series[name] = metric.GetGauge().GetValue()
		}
	}
	return series
}

func TestUnhealthySecretsAreShownByPlace(t *testing.T) {
	expect.Equal(t, "series", unhealthySeries(t, map[Place]Status{
		{"fleet/edge", "a"}: {State: Fresh, ExpiresAt: time.Unix(100, 0)},
		{"fleet/edge", "b"}: {State: Failing, ExpiresAt: time.Unix(200, 0)},
		{"fleet/lab", "b"}:  {State: Invalid},
	}), map[string]float64{
		"test_unhealthy_secrets b failing fleet/edge":          1,
		"test_unhealthy_expiry_timestamp_seconds b fleet/edge": 200,
		"test_unhealthy_secrets b invalid fleet/lab":           1,
	})
}

func TestUnhealthySeriesAreBoundedAndCountEverySecret(t *testing.T) {
	const targets, namespaces = 510, 8
	secrets := map[Place]Status{}
	for i := range targets * namespaces {
		secrets[Place{fmt.Sprint(i / namespaces), fmt.Sprint(i % namespaces)}] = Status{State: Invalid}
	}
	series := unhealthySeries(t, secrets)
	expect.Equal(t, "series", len(series), 500*6+1)
	expect.Equal(t, "the further namespaces of a target", series["test_unhealthy_secrets (other) invalid 0"], 3)
	expect.Equal(t, "the further targets", series["test_unhealthy_secrets (other) invalid (other)"], 10*namespaces)
}
