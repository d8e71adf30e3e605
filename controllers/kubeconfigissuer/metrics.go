package kubeconfigissuer

import (
	"errors"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
)

const metricPrefix = "credkeeper_kubeconfig_issuer"

func (r *Requests) registerMetrics() (err error) {
	r.renewer.Renewals, err = renewal.RegisterMetrics(
		r.watchdog.controller, r.env.Metrics, metricPrefix, r.statuses, renewal.Waiting)
	return errors.Join(err, r.env.Metrics.Register(renewal.NewUnhealthyCollector(renewal.UnhealthyConfig{
		Prefix:        metricPrefix,
		FewNamespaces: r.cache.config.Owns != nil,
		WithTarget:    true,
		Secrets:       r.eachStatus,
	})))
}

func (r *Requests) statuses(*watchdogState) (all []renewal.Status) {
	for _, status := range r.eachStatus {
		all = append(all, status)
	}
	return all
}

// eachStatus yields how each request of this process stands.
func (r *Requests) eachStatus(yield func(renewal.Place, renewal.Status) bool) {
	now := r.env.Clock.Now()
	for _, name := range r.cache.secrets.Names() {
		asked := r.cache.get(name)
		if !r.cache.config.owns(name, asked) {
			continue
		}
		tracker := r.router.trackerOf(asked.target)
		status := tracker.StatusAt(name, asked.Secret, now)
		// A target that is away has an alert of its own.
		if r.cache.config.waits(asked) && !tracker.HasResult(name) {
			status.State = renewal.Waiting
		}
		target, validTarget := renewal.ParseName(asked.target)
		if isLockedOut := r.cache.config.IsLockedOut; isLockedOut != nil && validTarget && isLockedOut(target) {
			status.State = renewal.Failing
		}
		if asked.hasFlaws() {
			status.State = renewal.Invalid
		}
		place := renewal.Place{Namespace: name.Namespace}
		// An invalid annotation may hold anything, even a pasted token.
		if validTarget && r.cache.config.Owns != nil {
			place.Target = asked.target
		}
		if !yield(place, status) {
			return
		}
	}
}
