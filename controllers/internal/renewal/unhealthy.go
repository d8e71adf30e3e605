package renewal

import (
	"iter"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// Whoever writes Secrets chooses their targets and namespaces, so only some are named. The rest count under other.
const (
	maxTargets    = 500
	maxNamespaces = 50
	fewNamespaces = 5 // for each target
	other         = "(other)"
)

// Place says where a Secret belongs.
type Place struct {
	// Target is empty without a fleet, and for a Secret that names no valid target.
	Target    string
	Namespace string
}

// UnhealthyConfig describes the metrics that say where the Secrets are that are Failing or Invalid.
type UnhealthyConfig struct {
	Prefix string
	// FewNamespaces names fewer namespaces for each target, for a process with many targets.
	FewNamespaces bool
	// WithTarget adds the label "target". The fleet itself adds that to the series of a target's own controllers.
	WithTarget bool
	// Secrets yields every Secret, and is ranged over at each scrape.
	Secrets iter.Seq2[Place, Status]
}

type unhealthyCollector struct {
	config          UnhealthyConfig
	secrets, expiry *prometheus.Desc
}

// NewUnhealthyCollector returns a collector that has no series while no Secret is Failing or Invalid.
func NewUnhealthyCollector(config UnhealthyConfig) prometheus.Collector {
	c := &unhealthyCollector{config: config}
	labels := c.labels(Place{Target: "target", Namespace: "secret_namespace"})
	c.secrets = prometheus.NewDesc(config.Prefix+"_unhealthy_secrets",
		"Secrets that are failing or invalid, by where they are. Absent where there are none.",
		slices.Concat(labels, []string{"state"}), nil)
	c.expiry = prometheus.NewDesc(config.Prefix+"_unhealthy_expiry_timestamp_seconds",
		"When the first token of the failing or invalid Secrets expires, by where they are.", labels, nil)
	return c
}

func (c *unhealthyCollector) labels(place Place) []string {
	if c.config.WithTarget {
		return []string{place.Target, place.Namespace}
	}
	return []string{place.Namespace}
}

// Describe implements prometheus.Collector.
func (c *unhealthyCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- c.secrets
	descriptions <- c.expiry
}

// Collect implements prometheus.Collector.
func (c *unhealthyCollector) Collect(samples chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value int64, labels []string) {
		if value > 0 {
			samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
		}
	}
	for place, statuses := range c.byPlace() {
		for _, state := range []State{Failing, Invalid} {
			gauge(c.secrets, int64(countIn(statuses, state)), append(c.labels(place), string(state)))
		}
		gauge(c.expiry, nearestExpiry(statuses), c.labels(place))
	}
}

// byPlace groups the Secrets that are Failing or Invalid into a bounded number of places.
func (c *unhealthyCollector) byPlace() map[Place][]Status {
	byTarget := map[string]map[string][]Status{}
	for place, status := range c.config.Secrets {
		if !status.isUnhealthy() {
			continue
		}
		if byTarget[place.Target] == nil {
			byTarget[place.Target] = map[string][]Status{}
		}
		byTarget[place.Target][place.Namespace] = append(byTarget[place.Target][place.Namespace], status)
	}
	namedNamespaces := maxNamespaces
	if c.config.FewNamespaces {
		namedNamespaces = fewNamespaces
	}
	// Sorting makes each scrape, and each replica, name the same places.
	bounded := map[Place][]Status{}
	for i, target := range slices.Sorted(maps.Keys(byTarget)) {
		for j, namespace := range slices.Sorted(maps.Keys(byTarget[target])) {
			place := Place{Target: target, Namespace: namespace}
			switch {
			case i >= maxTargets:
				place = Place{Target: other, Namespace: other}
			case j >= namedNamespaces:
				place.Namespace = other
			}
			bounded[place] = append(bounded[place], byTarget[target][namespace]...)
		}
	}
	return bounded
}
