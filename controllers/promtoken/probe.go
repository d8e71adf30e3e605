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

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/loop"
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

var (
	statuses     = []status{accepted, rejected, unreachable, noToken}
	eventReasons = map[status]string{rejected: "PrometheusTokenRejected", noToken: "PrometheusTokenMissing"}
)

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
	}, func() float64 {
		expiry := jwt.Expiry(c.transport.credential.Load().token)
		return float64(max(expiry.Unix(), 0))
	})
	return errors.Join(
		registerer.Register(c.metrics.status),
		registerer.Register(c.metrics.probes),
		registerer.Register(expiry),
	)
}

// probe tests the token with a query, and reports the result. A rejected token is a result, and not an error.
func (c *Controller) probe(ctx context.Context, state *probeState, _ string) (loop.Result, error) {
	found, cause := c.query(ctx)
	// A shutdown or an unread Secret says nothing about the token. The first read of the Secret triggers a probe.
	if errors.Is(ctx.Err(), context.Canceled) || errors.Is(cause, errUnread) {
		return loop.Result{}, nil
	}
	c.metrics.probes.WithLabelValues(string(found)).Inc()
	for _, s := range statuses {
		if s != found {
			c.metrics.status.WithLabelValues(string(s)).Set(0)
		}
	}
	c.metrics.status.WithLabelValues(string(found)).Set(1)

	c.report(ctx, state, found, cause)
	if found == accepted {
		return loop.Result{RequeueAfter: c.config.ProbeInterval}, nil
	}
	// Probe again sooner, so that a fix is noticed quickly.
	return loop.Result{RequeueAfter: min(c.config.ProbeInterval, probeTimeout)}, nil
}

func (c *Controller) report(ctx context.Context, state *probeState, found status, cause error) {
	changed := found != state.lastStatus
	state.lastStatus = found
	if reason, isProblem := eventReasons[found]; isProblem {
		state.problems.Report(ctx, Name, events.Problem{
			About: c.transport.credential.Load().secret, Reason: reason, Message: cause.Error(),
		})
		return
	}
	state.problems.Resolve(Name)
	switch {
	case changed && found == accepted:
		klog.FromContext(ctx).Info("Prometheus answers our queries")
	case changed:
		klog.FromContext(ctx).Error(cause, "Cannot query Prometheus")
	}
}

// query asks Prometheus for a constant, to learn whether it accepts the token. No part of the reply reaches the error,
// since a server may echo the token.
func (c *Controller) query(ctx context.Context) (status, error) {
	const maxRedirects = 10
	var redirects int
	countRedirect := func(*http.Request, []*http.Request) error {
		redirects++
		if redirects > maxRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	}
	found, err := c.queryWith(ctx, &http.Client{Transport: c.transport, CheckRedirect: countRedirect})
	if found == unreachable && redirects > 0 {
		return rejected, errors.New("the Prometheus server redirects the query, as it would to a login page: " +
			"renew the token, or configure the final URL")
	}
	return found, err
}

func (c *Controller) queryWith(ctx context.Context, client *http.Client) (status, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.address.String()+"/api/v1/query?query=1", nil)
	if err != nil {
		return unreachable, err
	}
	response, err := client.Do(request)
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
	err = json.NewDecoder(io.LimitReader(response.Body, maxProbeReply)).Decode(&reply)
	if err != nil || reply.Status != "success" {
		return unreachable, fmt.Errorf(
			"the server answered %d without a query result: check the URL and its path prefix", response.StatusCode)
	}
	return accepted, nil
}
