package loop

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// Gauge registers a gauge that is read from the term at each scrape, and is zero on a standby.
func (c *Controller[T]) Gauge(opts prometheus.GaugeOpts, read func(*T) float64) error {
	return c.env.Metrics.Register(prometheus.NewGaugeFunc(opts, func() float64 {
		if term := c.Term(); term != nil {
			return read(term)
		}
		return 0
	}))
}

// StateGauge is Gauge with one series for each value of the label "state".
func StateGauge[T any, State ~string](
	c *Controller[T], opts prometheus.GaugeOpts, count func(*T, State) int, states ...State,
) error {
	var errs []error
	for _, state := range states {
		opts.ConstLabels = prometheus.Labels{"state": string(state)}
		errs = append(errs, c.Gauge(opts, func(term *T) float64 { return float64(count(term, state)) }))
	}
	return errors.Join(errs...)
}
