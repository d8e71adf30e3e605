package renewal

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/loop"
)

// Register adds the metrics that begin with prefix, and returns the counter for a Renewer. standings has one for each Secret.
func Register[T any](c *loop.Controller[T], metrics prometheus.Registerer, prefix string, standings func(*T) []Status) (*prometheus.CounterVec, error) {
	renewals := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + "_renewals_total", Help: "Tries to put a new token in a Secret, by result."}, []string{"result"})
	renewals.WithLabelValues("success")
	renewals.WithLabelValues("error")
	count := func(t *T, state State) (count int) {
		for _, s := range standings(t) {
			if s.State == state {
				count++
			}
		}
		return count
	}
	nearestExpiry := func(t *T) float64 {
		var nearest int64
		for _, s := range standings(t) {
			if expiry := s.ExpiresAt.Unix(); expiry > 0 && (nearest == 0 || expiry < nearest) {
				nearest = expiry
			}
		}
		return float64(nearest)
	}
	return renewals, errors.Join(
		metrics.Register(renewals),
		loop.StateGauge(c, prometheus.GaugeOpts{Name: prefix + "_secrets", Help: "Secrets that ask for a token, by state."}, count, Fresh, Failing, Invalid),
		c.Gauge(prometheus.GaugeOpts{Name: prefix + "_nearest_expiry_timestamp_seconds", Help: "When the first of the issued tokens expires; 0 if none is known."}, nearestExpiry),
	)
}
