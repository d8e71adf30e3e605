package main

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"k8s.io/apimachinery/pkg/util/sets"
)

const ownPrefix = "credkeeper_"

var (
	// listedPrefixes leave out the metrics of Go and client-go.
	listedPrefixes = []string{ownPrefix, "root_ca_", "leader_election_"}
	// enumeratedLabels have all of their values from the start, so that one scrape can list them.
	enumeratedLabels = sets.New("connection", "reason", "result", "state", "status")
)

// families are the metrics of one scrape, by name.
type families = map[string]*dto.MetricFamily

// renderMetrics lists the metrics that the daemon exports, with their own help texts.
func renderMetrics(ctx context.Context, _ fs.FS) (string, error) {
	all, ofFleet, err := scrapeBothModes(ctx)
	if err != nil {
		return "", err
	}
	for name, family := range ofFleet {
		// The others have the label "target" in a fleet, which the page says once.
		if all[name] == nil {
			all[name] = family
		}
	}
	metrics := newTable("Metric", "Type", "Labels", "Meaning")
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if slices.ContainsFunc(listedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			family := all[name]
			kind := strings.ToLower(family.GetType().String())
			metrics.row(code(name), kind, describeLabels(family), escape(family.GetHelp()))
		}
	}
	return metrics.String(), nil
}

func describeLabels(family *dto.MetricFamily) string {
	valuesByLabel := map[string]sets.Set[string]{}
	for _, series := range family.GetMetric() {
		for _, label := range series.GetLabel() {
			valuesByLabel[label.GetName()] = valuesByLabel[label.GetName()].Union(sets.New(label.GetValue()))
		}
	}
	var labels []string
	for _, name := range slices.Sorted(maps.Keys(valuesByLabel)) {
		label := code(name)
		// The metrics of unhealthy Secrets have series only for the states that occur.
		if enumeratedLabels.Has(name) && !strings.Contains(family.GetName(), "_unhealthy_") {
			label += " (" + strings.Join(sets.List(valuesByLabel[name]), ", ") + ")"
		}
		labels = append(labels, label)
	}
	return strings.Join(labels, ", ")
}
