package app

import (
	"context"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo/leaderelection" // leader_election_*
	_ "k8s.io/component-base/metrics/prometheus/restclient"              // rest_client_*
	_ "k8s.io/component-base/metrics/prometheus/workqueue"               // workqueue_*

	"github.com/credkeeper/credkeeper/app/internal/server"
)

// listen opens the ports, so that one that is taken is an error at start.
func (d *daemon) listen(ctx context.Context, _ *pflag.FlagSet) ([]*server.Server, error) {
	if !d.options.Serving.ServesPlain() {
		return nil, nil
	}
	plain, err := server.Listen(ctx, d.options.Serving.MetricsBindAddress, d.healthAndMetrics(), nil)
	if err != nil {
		return nil, fmt.Errorf("--metrics-bind-address: %w", err)
	}
	return []*server.Server{plain}, nil
}

func (d *daemon) healthAndMetrics() *http.ServeMux {
	mux := http.NewServeMux()
	d.health.Install(mux)
	// A gzip writer costs a megabyte, to save a few kilobytes.
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{legacyregistry.DefaultGatherer, d.metrics},
		promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 8}))
	return mux
}
