package tokenrequestor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const metricPrefix = "credkeeper_token_requestor"

func (r *requestor) statuses(tracker *renewal.Tracker) (all []renewal.Status) {
	now := r.renewer.Clock.Now()
	for _, name := range r.secrets.Names() {
		all = append(all, tracker.StatusAt(name, r.cached(name), now))
	}
	return all
}

// unhealthyCollector names the namespaces of the failing and invalid Secrets. It has no series on a standby.
func (r *requestor) unhealthyCollector(controller *loop.Controller[renewal.Tracker]) prometheus.Collector {
	eachStatus := func(yield func(renewal.Place, renewal.Status) bool) {
		tracker, now := controller.Term(), r.renewer.Clock.Now()
		if tracker == nil {
			return
		}
		for _, name := range r.secrets.Names() {
			if !yield(renewal.Place{Namespace: name.Namespace}, tracker.StatusAt(name, r.cached(name), now)) {
				return
			}
		}
	}
	return renewal.NewUnhealthyCollector(renewal.UnhealthyConfig{
		Prefix:        metricPrefix,
		FewNamespaces: r.config.FewNamespacesInMetrics || r.cluster.InFleet(),
		Secrets:       eachStatus,
	})
}
