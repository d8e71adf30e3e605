// Package gateway serves Prometheus' read API with the managed token. It
// does not check callers, so it must be served behind an authorizer.
package gateway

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
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/promtoken"
)

const (
	maxBody = 1 << 20
	// replyGrace leaves time to send a 504 after the timeout.
	replyGrace = 5 * time.Second
)

// Config says where requests go, and what limits apply to them.
type Config struct {
	// Upstream is Prometheus' address, with any path prefix.
	Upstream *url.URL
	// Transport adds the token.
	Transport   http.RoundTripper
	Timeout     time.Duration
	MaxInFlight int
}

type gateway struct {
	Config
	slots chan struct{}
}

// New returns the handler for Prefix.
func New(config Config, metrics prometheus.Registerer) (http.Handler, error) {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "credkeeper_prometheus_gateway_requests_total",
		Help: "Requests of admitted callers to the Prometheus gateway, by status code.",
	}, []string{"code"})
	for _, code := range []string{"200", "413", "429", "502", "503", "504"} {
		requests.WithLabelValues(code)
	}
	g := &gateway{Config: config, slots: make(chan struct{}, config.MaxInFlight)}
	counted := promhttp.InstrumentHandlerCounter(requests, g)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A caller that stops reading must not keep its slot.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(config.Timeout + replyGrace))
		counted.ServeHTTP(w, r)
	}), metrics.Register(requests)
}

// failure is an error reply that the gateway makes itself, in the format of Prometheus' API.
type failure struct {
	code          int
	kind, message string
}

func (f *failure) Error() string { return f.message }

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), g.Timeout)
	defer cancel()
	err := g.serve(w, r.WithContext(ctx))
	if err == nil {
		return
	}
	f := g.explain(ctx, err)
	if f.code == http.StatusMethodNotAllowed && r.Method == http.MethodPost {
		w.Header().Set("Allow", http.MethodGet)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(f.code)
	_ = json.NewEncoder(w).Encode(map[string]string{"status": "error", "errorType": f.kind, "error": f.message})
}

// explain chooses the reply for an error.
func (g *gateway) explain(ctx context.Context, err error) *failure {
	const clientClosedRequest = 499
	var own *failure
	switch {
	case errors.As(err, &own):
		return own
	case errors.Is(err, promtoken.ErrNoToken):
		return &failure{http.StatusServiceUnavailable, "unavailable", "the gateway has no token for Prometheus now"}
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		message := fmt.Sprintf("Prometheus did not answer within %v", g.Timeout)
		return &failure{http.StatusGatewayTimeout, "timeout", message}
	case ctx.Err() != nil:
		return &failure{clientClosedRequest, "canceled", "the caller has gone"}
	}
	klog.FromContext(ctx).V(2).Info("The gateway cannot reach Prometheus", "err", err)
	return &failure{http.StatusBadGateway, "unavailable", "the gateway cannot reach Prometheus"}
}

// serve forwards one request. It returns an error only if nothing has been written to w yet.
func (g *gateway) serve(w http.ResponseWriter, r *http.Request) error {
	path, allowed := upstreamPath(r.URL.Path)
	if !allowed {
		return &failure{http.StatusNotFound, "not_found", "the gateway serves only Prometheus' read API"}
	}
	if r.Method != http.MethodGet && r.Method != http.MethodPost {
		w.Header().Set("Allow", "GET, POST")
		return &failure{http.StatusMethodNotAllowed, "bad_data", "use GET or POST"}
	}
	select {
	case g.slots <- struct{}{}:
		defer func() { <-g.slots }()
	default:
		w.Header().Set("Retry-After", "1")
		message := fmt.Sprintf("the gateway already has %d requests in flight", g.MaxInFlight)
		return &failure{http.StatusTooManyRequests, "unavailable", message}
	}
	body, err := readBody(r)
	if err != nil {
		return err
	}
	response, err := g.forward(r, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	stream(w, response)
	return nil
}

func readBody(r *http.Request) ([]byte, error) {
	tooLarge := &failure{http.StatusRequestEntityTooLarge, "bad_data", "the request's body is larger than 1 MiB"}
	if r.ContentLength > maxBody {
		return nil, tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	switch {
	case err != nil:
		return nil, &failure{http.StatusBadRequest, "bad_data", "the request's body did not arrive whole"}
	case len(body) > maxBody:
		return nil, tooLarge
	}
	return body, nil
}
