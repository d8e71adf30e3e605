package kubeconfigtemplate

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/loop"
)

func (c *controller) registerMetrics() error {
	templates := prometheus.GaugeOpts{
		Name: "credkeeper_kubeconfig_templates",
		Help: "Templates by state, of which every shard counts all; 0 on a standby.",
	}
	countTemplates := func(s *state, label string) int {
		return s.verdicts.Count(func(v verdict) bool { return v.valid == (label == "valid") })
	}
	requests := prometheus.GaugeOpts{
		Name: "credkeeper_kubeconfig_template_requests",
		Help: "Requests that templates have or should have for this shard's targets, by state; 0 on a standby.",
	}
	countRequests := func(s *state, wanted standing) int {
		return s.statuses.Count(func(st status) bool { return st.standing == wanted })
	}
	return errors.Join(
		loop.StateGauge(c.Controller, templates, countTemplates, "valid", "invalid"),
		loop.StateGauge(c.Controller, requests, countRequests, current, held, blocked),
	)
}
