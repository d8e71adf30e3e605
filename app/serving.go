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

	"github.com/credkeeper/credkeeper/app/internal/server"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/files"
)

// listen opens the ports before anything runs, so that a port that is taken is an error at start.
func (p *process) listen(ctx context.Context, flags *pflag.FlagSet) (servers []*server.Server, err error) {
	o := p.options.Serving
	if o.ServesPlain() {
		plain, err := server.Listen(ctx, o.MetricsBindAddress, p.healthAndMetrics(), nil)
		if err != nil {
			return nil, fmt.Errorf("--metrics-bind-address: %w", err)
		}
		servers = append(servers, plain)
	}
	if o.SecurePort == 0 {
		return servers, nil
	}
	tlsConfig, err := p.tlsConfig()
	if err != nil {
		return nil, fmt.Errorf("--tls-cert-file: %w", err)
	}
	authorizer, err := server.NewAuthorizer(p.home.Cluster().Config("caller-review"), o.AlwaysAllowPaths)
	if err != nil {
		return nil, err
	}
	address := net.JoinHostPort(o.BindAddress, strconv.Itoa(o.SecurePort))
	secure, err := server.Listen(ctx, address, authorizer.Protect(p.secureRoutes(flags)), tlsConfig)
	if err != nil {
		return nil, fmt.Errorf("--secure-port: %w", err)
	}
	return append(servers, secure), nil
}

func (p *process) tlsConfig() (*tls.Config, error) {
	o := p.options.Serving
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
		Report: events.Track(p.targets.Cluster(), p.addTask,
			"ServingCertificateRefused", "Keeping the serving certificate as it is"),
	}.Start(p.metrics, p.addTask)
}

func (p *process) secureRoutes(flags *pflag.FlagSet) *http.ServeMux {
	mux := p.healthAndMetrics()
	mux.Handle("GET /configz", configz(flags))
	if p.options.Serving.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	for pattern, handler := range p.routes {
		mux.Handle(pattern, handler)
	}
	return mux
}

// configz shows every flag's value. The one flag that may take a secret shows only the names of its headers.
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

func (p *process) healthAndMetrics() *http.ServeMux {
	mux := http.NewServeMux()
	p.health.Install(mux)
	all := prometheus.Gatherers{legacyregistry.DefaultGatherer, p.metrics, p.home.Metrics(), p.targets.Metrics()}
	// A gzip writer costs a megabyte, to save a few kilobytes.
	limits := promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 8}
	mux.Handle("GET /metrics", promhttp.HandlerFor(all, limits))
	return mux
}
