package target

import "github.com/prometheus/client_golang/prometheus"

// sharingHistograms sends histograms to a registry that all targets share,
// since they have too many series to keep for each target.
type sharingHistograms struct {
	prometheus.Registerer
	shared prometheus.Registerer
}

// Register implements prometheus.Registerer.
// Every target but the first gets an AlreadyRegisteredError, which holds the histogram to use.
func (s sharingHistograms) Register(collector prometheus.Collector) error {
	if _, isHistogram := collector.(*prometheus.HistogramVec); isHistogram {
		return s.shared.Register(collector)
	}
	return s.Registerer.Register(collector)
}
