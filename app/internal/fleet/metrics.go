package fleet

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	targetLabel = "target"
	// buildTime is how long a new cluster may take to answer.
	// Cluster API writes the kubeconfig before it has a machine.
	buildTime = time.Hour
)

// collector has the fleet's own gauges.
type collector struct {
	fleet           *Fleet
	shards, targets *prometheus.Desc
	// A target has either up or paused.
	up, paused                                      *prometheus.Desc
	building, refused, onlyInMemory, issued, expiry *prometheus.Desc
}

func newCollector(f *Fleet) *collector {
	describe := func(name, help, label string) *prometheus.Desc {
		return prometheus.NewDesc("credkeeper_fleet_"+name, help, []string{label}, nil)
	}
	return &collector{
		fleet:   f,
		shards:  describe("shards", "How many shards there are, with the number of this one.", "shard"),
		targets: describe("targets", "This shard's targets by state; 0 on a standby.", "state"),
		up: describe("target_up",
			"1 while all of a target's controllers are at work. Absent while it is paused.", targetLabel),
		paused: describe("target_paused", "1 while a target is paused, and absent otherwise.", targetLabel),
		building: describe("target_building",
			"1 while a cluster of Cluster API is under an hour old and has not been served yet, and absent otherwise.",
			targetLabel),
		refused: describe("target_refused", "1 while some part of a target's Secret cannot be used.", targetLabel),
		onlyInMemory: describe("target_only_in_memory",
			"1 while an earlier version of a target's Secret is in use, which a new leader would lack; else absent.",
			targetLabel),
		issued: describe("target_credential_issue_timestamp_seconds",
			"When the credential for a target was issued, if it tells.", targetLabel),
		expiry: describe("target_credential_expiry_timestamp_seconds",
			"When the credential for a target expires, if it tells.", targetLabel),
	}
}

// Describe implements prometheus.Collector.
func (c *collector) Describe(descriptions chan<- *prometheus.Desc) {
	all := []*prometheus.Desc{
		c.shards, c.targets, c.up, c.paused, c.building, c.refused, c.onlyInMemory, c.issued, c.expiry,
	}
	for _, description := range all {
		descriptions <- description
	}
}

// Collect implements prometheus.Collector.
func (c *collector) Collect(samples chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value int64, label string) {
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), label)
	}
	counts := map[phase]int64{}
	for _, m := range c.fleet.members() {
		summary, name := m.summary.Load(), m.name.String()
		counts[summary.phase]++
		if summary.phase == phasePaused {
			gauge(c.paused, 1, name)
		} else {
			gauge(c.up, oneIf(summary.phase == phaseServing), name)
		}
		if !summary.wasServed && isNew(c.fleet.config.Targets.Get(m.name)) {
			gauge(c.building, 1, name)
		}
		gauge(c.refused, oneIf(summary.refused), name)
		if summary.onlyInMemory {
			gauge(c.onlyInMemory, 1, name)
		}
		if !summary.credentialIssued.IsZero() {
			gauge(c.issued, summary.credentialIssued.Unix(), name)
		}
		if !summary.credentialExpiry.IsZero() {
			gauge(c.expiry, summary.credentialExpiry.Unix(), name)
		}
	}
	for _, p := range phases {
		gauge(c.targets, counts[p], string(p))
	}
	selection := c.fleet.config.Targets.Selection()
	gauge(c.shards, int64(selection.ShardCount), strconv.Itoa(selection.ShardIndex))
}

func isNew(target targets.Facts) bool {
	return target.FromClusterAPI && time.Since(target.Created) < buildTime
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
