package fleet

import (
	"cmp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

const (
	// maxSeries is how many series a target's controllers may show. With the fleet's own four, that makes 40.
	maxSeries = 36
	// maxCertificates is how many of a bundle's expiries are shown, the soonest first.
	maxCertificates   = 4
	certificateExpiry = "credkeeper_root_ca_certificate_expiry_timestamp_seconds"
	maxLabelValue     = 256
)

// Metrics gathers the fleet's own series, and those of each running target under its name.
func (f *Fleet) Metrics() prometheus.Gatherer {
	// One Gather for all makes far less garbage than one for each.
	targets := prometheus.NewRegistry()
	targets.MustRegister(targetSeries{f})
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		// One target's bad series must not fail the scrape of all, and Gather returns the others.
		families, _ := targets.Gather()
		own, err := f.registry.Gather()
		return append(own, bounded(families)...), err
	})
}

// targetSeries is the collector of what the targets' controllers export.
type targetSeries struct{ fleet *Fleet }

// Describe names nothing, since targets come and go.
func (targetSeries) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (t targetSeries) Collect(samples chan<- prometheus.Metric) {
	for _, m := range t.fleet.members() {
		metrics := m.summary.Load().metrics
		if metrics == nil {
			continue
		}
		collected := make(chan prometheus.Metric, maxSeries)
		target := &dto.LabelPair{Name: new(targetLabel), Value: new(m.name.String())}
		go func() {
			defer close(collected)
			metrics.Collect(collected)
		}()
		for metric := range collected {
			samples <- labelled{metric, target}
		}
	}
}

// labelled adds the target's name to a series, and cuts values that the target has chosen.
type labelled struct {
	prometheus.Metric
	target *dto.LabelPair
}

// Write implements prometheus.Metric.
func (l labelled) Write(out *dto.Metric) error {
	err := l.Metric.Write(out)
	// The series keeps the labels that it handed out.
	out.Label = append(slices.Clip(out.Label), l.target)
	for i, label := range out.Label {
		if value := label.GetValue(); len(value) > maxLabelValue && label != l.target {
			cut := strings.ToValidUTF8(value[:maxLabelValue], "")
			out.Label[i] = &dto.LabelPair{Name: label.Name, Value: &cut}
		}
	}
	slices.SortFunc(out.Label, func(a, b *dto.LabelPair) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return err
}

// bounded drops the series beyond each target's limit. A target chooses its own bundle and
// status codes, and so could otherwise choose how many series there are.
func bounded(families []*dto.MetricFamily) []*dto.MetricFamily {
	shown, certificates, dropped := map[string]int{}, map[string]int{}, map[*dto.Metric]bool{}
	for _, family := range families {
		if family.GetName() != certificateExpiry {
			continue
		}
		slices.SortStableFunc(family.Metric, func(a, b *dto.Metric) int {
			return cmp.Compare(a.Gauge.GetValue(), b.Gauge.GetValue())
		})
		family.Metric = slices.DeleteFunc(family.Metric, func(metric *dto.Metric) bool {
			return count(certificates, metric) > maxCertificates
		})
	}
	for _, wanted := range []priority{isGauge, hasCounted, isAtZero} {
		for _, family := range families {
			for _, metric := range family.Metric {
				if priorityOf(metric) == wanted && count(shown, metric) > maxSeries {
					dropped[metric] = true
				}
			}
		}
	}
	return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool {
		family.Metric = slices.DeleteFunc(family.Metric, func(metric *dto.Metric) bool { return dropped[metric] })
		return len(family.Metric) == 0
	})
}

// count counts one more series for the metric's target, and returns that target's total.
func count(byTarget map[string]int, metric *dto.Metric) int {
	i := slices.IndexFunc(metric.Label, func(label *dto.LabelPair) bool { return label.GetName() == targetLabel })
	target := metric.Label[i].GetValue()
	byTarget[target]++
	return byTarget[target]
}

// priority orders the series that compete for a target's room.
type priority int

const (
	isGauge priority = iota
	hasCounted
	isAtZero
)

func priorityOf(metric *dto.Metric) priority {
	switch {
	case metric.Counter == nil:
		return isGauge
	case metric.Counter.GetValue() > 0:
		return hasCounted
	}
	return isAtZero
}
