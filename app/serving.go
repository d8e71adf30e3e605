package app

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo/leaderelection" // leader_election_*
	_ "k8s.io/component-base/metrics/prometheus/restclient"              // rest_client_*
	_ "k8s.io/component-base/metrics/prometheus/workqueue"               // workqueue_*

	"github.com/credkeeper/credkeeper/app/internal/gateway"
	"github.com/credkeeper/credkeeper/app/internal/server"
	"github.com/credkeeper/credkeeper/internal/files"
)

// listen opens the ports, so that one that is taken is an error at start.
func (d *daemon) listen(ctx context.Context, flags *pflag.FlagSet) (servers []*server.Server, err error) {
	o := d.options.Serving
	if o.ServesPlain() {
		plain, err := server.Listen(ctx, o.MetricsBindAddress, d.healthAndMetrics(), nil)
		if err != nil {
			return nil, fmt.Errorf("--metrics-bind-address: %w", err)
		}
		servers = append(servers, plain)
	}
	if o.SecurePort == 0 {
		return servers, nil
	}
	tlsConfig, err := d.tlsConfig()
	if err != nil {
		return nil, fmt.Errorf("--tls-cert-file: %w", err)
	}
	guard, err := server.NewGuard(d.home.Config("caller-review"), o.AlwaysAllowPaths)
	if err != nil {
		return nil, err
	}
	routes, err := d.secureRoutes(flags)
	if err != nil {
		return nil, err
	}
	secure, err := server.Listen(ctx, net.JoinHostPort(o.BindAddress, strconv.Itoa(o.SecurePort)), guard.Protect(routes), tlsConfig)
	if err != nil {
		return nil, fmt.Errorf("--secure-port: %w", err)
	}
	return append(servers, secure), nil
}

func (d *daemon) tlsConfig() (*tls.Config, error) {
	o := d.options.Serving
	minVersion, err := cliflag.TLSVersion(o.TLSMinVersion)
	if err != nil {
		return nil, err
	}
	certificate := &server.Certificate{}
	config := certificate.TLSConfig(minVersion)
	if o.CertFile == "" {
		return config, certificate.SelfSign()
	}
	if err := certificate.Load(o.CertFile, o.KeyFile); err != nil {
		return nil, err
	}
	return config, files.Follower{
		Name:   "serving-certificate",
		Paths:  func() []string { return []string{o.CertFile, o.KeyFile} },
		Reload: func(context.Context) error { return certificate.Load(o.CertFile, o.KeyFile) },
		Refused: func(ctx context.Context, err error) {
			d.target.WarnOfProcess(ctx, "ServingCertificateRefused", fmt.Sprintf("Keeping the serving certificate as it is: %v", err))
		},
	}.Start(d.metrics, d.home.Go)
}

func (d *daemon) secureRoutes(flags *pflag.FlagSet) (*http.ServeMux, error) {
	mux := d.healthAndMetrics()
	mux.Handle("GET /configz", configz(flags))
	if d.options.Serving.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	if o := d.options.Gateway; o.Enabled {
		handler, err := gateway.New(gateway.Config{
			Upstream:    d.prometheus.Client().URL("", nil),
			Transport:   d.prometheus.Transport(),
			Timeout:     o.Timeout,
			MaxInFlight: o.MaxInFlight,
		}, d.metrics)
		if err != nil {
			return nil, err
		}
		mux.Handle(gateway.Prefix, handler)
	}
	return mux, nil
}

// configz shows every flag's value. No flag takes a secret, only a path to one.
func configz(flags *pflag.FlagSet) http.HandlerFunc {
	values := map[string]string{}
	flags.VisitAll(func(flag *pflag.Flag) {
		values[flag.Name] = flag.Value.String()
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values[flag.Name] = strings.Join(list.GetSlice(), ",")
		}
	})
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]map[string]string{"credkeeper": values})
	}
}

func (d *daemon) healthAndMetrics() *http.ServeMux {
	mux := http.NewServeMux()
	d.health.Install(mux)
	// A gzip writer costs a megabyte, to save a few kilobytes.
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{legacyregistry.DefaultGatherer, d.metrics},
		promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 8}))
	return mux
}
