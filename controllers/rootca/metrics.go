package rootca

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/controllers/internal/tally"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// state is how a namespace stands.
type state string

const (
	upToDate state = "current"
	behind   state = "behind"
	blocked  state = "blocked"
)

// metrics are zero or absent on a standby.
type metrics struct {
	syncs      *prometheus.CounterVec
	durations  *prometheus.HistogramVec
	namespaces *tally.Tally[string, state]

	held      prometheus.Gauge
	contested *prometheus.GaugeVec

	mu                   sync.Mutex
	shown                *bundle.Bundle
	bundleInfo, expiries *prometheus.GaugeVec
}

func newMetrics(registerer prometheus.Registerer) (*metrics, error) {
	gauges := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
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
		namespaces: tally.New[string]("credkeeper_root_ca_namespaces", "Active namespaces, by how their ConfigMap stands.", upToDate, behind, blocked),
		held: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "credkeeper_root_ca_held",
			Help: "1 while the file's bundle is held back, because it would lock pods out of the API server.",
		}),
		contested:  gauges("credkeeper_root_ca_contested", "1 while the publisher stands down for the rival that the label names.", "field_manager"),
		bundleInfo: gauges("credkeeper_root_ca_bundle_info", "1, with the SHA-256 of the bundle that new namespaces get.", "fingerprint"),
		expiries: gauges("credkeeper_root_ca_certificate_expiry_timestamp_seconds",
			"When each certificate of that bundle expires.", "subject", "fingerprint"),
	}
	for _, code := range []string{"200", "500"} {
		m.syncs.WithLabelValues(code)
		m.durations.WithLabelValues(code)
	}
	m.showRival("")
	var errs []error
	for _, collector := range []prometheus.Collector{m.syncs, m.durations, m.namespaces, m.held, m.contested, m.bundleInfo, m.expiries} {
		errs = append(errs, registerer.Register(collector))
	}
	return m, errors.Join(errs...)
}

func (m *metrics) observeSync(took time.Duration, err error) {
	code := "200"
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		code = strconv.Itoa(int(status.Status().Code))
	} else if err != nil {
		code = "500"
	}
	m.syncs.WithLabelValues(code).Inc()
	m.durations.WithLabelValues(code).Observe(took.Seconds())
}

// showBundle describes b, or no bundle if that is nil.
func (m *metrics) showBundle(b *bundle.Bundle) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if b != nil && m.shown != nil && b.Digest == m.shown.Digest {
		return
	}
	m.shown = b
	m.bundleInfo.Reset()
	m.expiries.Reset()
	if b == nil {
		return
	}
	m.bundleInfo.WithLabelValues(b.Digest.String()).Set(1)
	for _, certificate := range b.Certificates {
		subject := strings.ToValidUTF8(certificate.Subject.String(), "?")
		m.expiries.WithLabelValues(subject, bundle.DigestOf(string(certificate.Raw)).String()).Set(float64(certificate.NotAfter.Unix()))
	}
}

// showRival names the rival, or none if that is empty.
func (m *metrics) showRival(manager string) {
	m.contested.Reset()
	series := m.contested.WithLabelValues(manager)
	if manager != "" {
		series.Set(1)
	}
}

func (m *metrics) reset() {
	m.namespaces.Clear()
	m.showBundle(nil)
}
