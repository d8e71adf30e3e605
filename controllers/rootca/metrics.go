package rootca

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// namespaceState is a value of the label "state".
type namespaceState string

const (
	upToDate namespaceState = "current"
	behind   namespaceState = "behind"
	blocked  namespaceState = "blocked"
)

// metrics counts syncs, and is the collector of the gauges that are read from the publisher's state.
type metrics struct {
	syncs     *prometheus.CounterVec
	durations *prometheus.HistogramVec

	// state returns nil on a standby.
	state func() *publisherState

	held, contested, bundleInfo, expires *prometheus.Desc
}

func newMetrics(registerer prometheus.Registerer, controller *loop.Controller[publisherState]) (*metrics, error) {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	m := &metrics{
		syncs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "root_ca_cert_publisher_sync_total",
			Help: "Namespace syncs, by HTTP status code.",
		}, []string{"code"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "root_ca_cert_publisher_sync_duration_seconds",
			Help:    "How long namespace syncs take, by HTTP status code.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
		}, []string{"code"}),
		state: controller.Term,
		held: describe("credkeeper_root_ca_held",
			"1 while a new bundle is held back, because it would lock pods out of the API server."),
		contested: describe("credkeeper_root_ca_contested",
			"1 while the rollout is in conflict with the writer that the label names.", "field_manager"),
		bundleInfo: describe("credkeeper_root_ca_bundle_info",
			"1, with the SHA-256 of the bundle that new namespaces get.", "fingerprint"),
		expires: describe("credkeeper_root_ca_certificate_expiry_timestamp_seconds",
			"When each certificate of that bundle expires.", "subject", "fingerprint"),
	}
	// The targets of a fleet share the histogram.
	err := registerer.Register(m.durations)
	if known, shared := errors.AsType[prometheus.AlreadyRegisteredError](err); shared {
		m.durations, err = known.ExistingCollector.(*prometheus.HistogramVec), nil
	}
	for _, code := range []string{"200", "500"} {
		m.syncs.WithLabelValues(code)
		m.durations.WithLabelValues(code)
	}
	namespaces := prometheus.GaugeOpts{
		Name: "credkeeper_root_ca_namespaces",
		Help: "Active namespaces, by the state of their ConfigMap.",
	}
	count := func(state *publisherState, label namespaceState) int {
		return state.records.byNamespace.Count(func(r record) bool { return r.state() == label })
	}
	return m, errors.Join(
		err,
		registerer.Register(m.syncs),
		registerer.Register(m),
		loop.StateGauge(controller, namespaces, count, upToDate, behind, blocked),
	)
}

func (m *metrics) observeSync(took time.Duration, err error) {
	code := "200"
	var status apierrors.APIStatus
	if errors.As(err, &status) && http.StatusText(int(status.Status().Code)) != "" {
		code = strconv.Itoa(int(status.Status().Code))
	} else if err != nil {
		code = "500"
	}
	m.syncs.WithLabelValues(code).Inc()
	m.durations.WithLabelValues(code).Observe(took.Seconds())
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{m.held, m.contested, m.bundleInfo, m.expires} {
		descriptions <- description
	}
}

// Collect implements prometheus.Collector. On a standby each gauge is zero or absent.
func (m *metrics) Collect(samples chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value float64, labels ...string) {
		for i, label := range labels {
			labels[i] = strings.ToValidUTF8(label, "?")
		}
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
	var rollout rolloutState
	var published *bundle.Bundle
	if state := m.state(); state != nil {
		published = state.published.Load()
		if state.rollout != nil {
			rollout = state.rollout.current()
		}
	}
	gauge(m.held, oneIf(rollout.phase == phaseHeld))
	gauge(m.contested, oneIf(rollout.otherWriter != ""), rollout.otherWriter)
	if published == nil {
		return
	}
	gauge(m.bundleInfo, 1, published.Digest.String())
	for _, certificate := range published.Certificates {
		expiry := float64(certificate.NotAfter.Unix())
		gauge(m.expires, expiry, certificate.Subject.String(), bundle.Fingerprint(certificate))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
