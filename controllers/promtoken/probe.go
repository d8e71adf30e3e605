package promtoken

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/jwt"
)

const (
	probeTimeout  = 10 * time.Second
	maxProbeReply = 64 << 10
)

// status is what a probe found.
type status string

const (
	accepted    status = "accepted"
	rejected    status = "rejected"
	unreachable status = "unreachable"
	noToken     status = "missing"
)

var statuses = []status{accepted, rejected, unreachable, noToken}

type metrics struct {
	status *prometheus.GaugeVec
	probes *prometheus.CounterVec
}

func (c *Controller) register(registerer prometheus.Registerer) error {
	c.metrics.status = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "credkeeper_prometheus_token_status",
		Help: "1 for what the last probe of the Prometheus token found.",
	}, []string{"status"})
	c.metrics.probes = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "credkeeper_prometheus_probes_total",
		Help: "Probes of the Prometheus token, by result.",
	}, []string{"result"})
	for _, s := range statuses {
		c.metrics.status.WithLabelValues(string(s))
		c.metrics.probes.WithLabelValues(string(s))
	}
	expiry := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "credkeeper_prometheus_token_expiry_timestamp_seconds",
		Help: "When the Prometheus token expires; 0 if there is none, or it is no JWT with an expiry.",
	}, func() float64 { return float64(max(jwt.Expiry(c.transport.credential.Load().token).Unix(), 0)) })
	return errors.Join(registerer.Register(c.metrics.status), registerer.Register(c.metrics.probes), registerer.Register(expiry))
}

// probe is the prober's sync. A bad finding is a result, not a failure.
func (c *Controller) probe(ctx context.Context, _ string) (time.Duration, error) {
	found, cause := c.query(ctx)
	// Neither is a finding, and the first read of the Secret asks for another probe.
	if errors.Is(ctx.Err(), context.Canceled) || errors.Is(cause, errUnread) {
		return 0, nil
	}
	c.metrics.probes.WithLabelValues(string(found)).Inc()
	for _, s := range statuses {
		if s != found {
			c.metrics.status.WithLabelValues(string(s)).Set(0)
		}
	}
	c.metrics.status.WithLabelValues(string(found)).Set(1)

	if found != c.lastFound {
		c.lastFound = found
		c.announce(ctx, found, cause)
	}
	if found == accepted {
		return c.config.ProbeInterval, nil
	}
	// Look again sooner, so that a mend is seen.
	return min(c.config.ProbeInterval, probeTimeout), nil
}

func (c *Controller) announce(ctx context.Context, found status, cause error) {
	switch found {
	case accepted:
		klog.FromContext(ctx).Info("Prometheus answers our queries", "url", c.address.String())
	case rejected:
		c.warn(ctx, "PrometheusTokenRejected", cause.Error())
	case noToken:
		c.warn(ctx, "PrometheusTokenMissing", cause.Error())
	default:
		klog.FromContext(ctx).Error(cause, "Cannot query Prometheus", "url", c.address.String())
	}
}

// query asks for a constant. No part of the reply reaches the error, since a
// server may echo the token.
func (c *Controller) query(ctx context.Context) (status, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.address.String()+"/api/v1/query?query=1", nil)
	if err != nil {
		return unreachable, err
	}
	response, err := (&http.Client{Transport: c.transport}).Do(request)
	if failure := new(url.Error); errors.As(err, &failure) {
		err = failure.Err
	}
	switch {
	case errors.Is(err, ErrNoToken):
		return noToken, err
	case err != nil:
		return unreachable, err
	}
	defer func() { _ = response.Body.Close() }()

	if code := response.StatusCode; code == http.StatusUnauthorized || code == http.StatusForbidden {
		return rejected, fmt.Errorf("the Prometheus server answered %d: renew the token, or grant it access", code)
	}
	var reply struct {
		Status string `json:"status"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxProbeReply)).Decode(&reply) != nil || reply.Status != "success" {
		return unreachable, fmt.Errorf("the server answered %d without a query result: check the URL and its path prefix", response.StatusCode)
	}
	return accepted, nil
}
