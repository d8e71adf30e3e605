package renewal

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/loop"
)

// RegisterMetrics adds the metrics whose names begin with prefix, and returns the counter for a Renewer.
// statuses returns the Status of each Secret, and is called at each scrape.
// moreStates are counted beside those that every Secret can have.
func RegisterMetrics[T any](
	c *loop.Controller[T], metrics prometheus.Registerer, prefix string, statuses func(*T) []Status,
	moreStates ...State,
) (*prometheus.CounterVec, error) {
	renewals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: prefix + "_renewals_total",
		Help: "Tries to put a new token in a Secret, by result.",
	}, []string{"result"})
	renewals.WithLabelValues("success")
	renewals.WithLabelValues("error")

	secrets := prometheus.GaugeOpts{Name: prefix + "_secrets", Help: "Secrets that ask for a token, by state."}
	countByState := func(term *T, state State) int { return countIn(statuses(term), state) }
	expiry := prometheus.GaugeOpts{
		Name: prefix + "_nearest_expiry_timestamp_seconds",
		Help: "When the first of the issued tokens expires; 0 if none is known.",
	}
	return renewals, errors.Join(
		metrics.Register(renewals),
		loop.StateGauge(c, secrets, countByState, append(moreStates, Fresh, Failing, Invalid, Unknown)...),
		c.Gauge(expiry, func(term *T) float64 { return float64(nearestExpiry(statuses(term))) }),
	)
}

func countIn(statuses []Status, state State) (count int) {
	for _, s := range statuses {
		if s.State == state {
			count++
		}
	}
	return count
}

// nearestExpiry is in Unix seconds, and zero if no Secret has a token.
func nearestExpiry(statuses []Status) (nearest int64) {
	for _, s := range statuses {
		if expiry := s.ExpiresAt.Unix(); expiry > 0 && (nearest == 0 || expiry < nearest) {
			nearest = expiry
		}
	}
	return nearest
}
