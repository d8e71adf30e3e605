package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Health holds the checks behind /livez, /readyz and /healthz.
type Health struct{ alive, ready []check }

type check struct {
	name string
	run  func() error
}

// Add registers a component's liveness and readiness checks. alive must fail only for what a restart would fix.
func (h *Health) Add(name string, alive, ready func() error) {
	h.alive = append(h.alive, check{name, alive})
	h.ready = append(h.ready, check{name, ready})
}

// Install adds the routes. /healthz is liveness, as it is in kube-controller-manager.
func (h *Health) Install(mux *http.ServeMux) {
	ping := []check{{"ping", func() error { return nil }}}
	for endpoint, checks := range map[string][]check{"healthz": h.alive, "livez": h.alive, "readyz": h.ready} {
		checks = slices.Concat(ping, checks)
		mux.Handle("GET /"+endpoint, checkHandler(endpoint, checks))
		for _, c := range checks {
			mux.Handle("GET /"+endpoint+"/"+c.name, checkHandler(endpoint, []check{c}))
		}
	}
}

// Register exports each readiness check as a metric, for installations that have no readiness probe.
// Call it after the last Add.
func (h *Health) Register(metrics prometheus.Registerer) error {
	var errs []error
	for _, c := range h.ready {
		errs = append(errs, metrics.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "credkeeper_ready",
			Help:        "1 while a check of /readyz passes.",
			ConstLabels: prometheus.Labels{"check": c.name},
		}, func() float64 {
			if c.run() != nil {
				return 0
			}
			return 1
		})))
	}
	return errors.Join(errs...)
}

func checkHandler(endpoint string, checks []check) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		var excluded []string
		for _, list := range query["exclude"] {
			excluded = append(excluded, strings.Split(list, ",")...)
		}
		report, healthy := runChecks(checks, excluded)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		switch {
		case !healthy:
			w.WriteHeader(http.StatusInternalServerError)
			report += endpoint + " check failed\n"
		case query.Has("verbose"):
			report += endpoint + " check passed\n"
		default:
			report = "ok"
		}
		_, _ = io.WriteString(w, report)
	}
}

func runChecks(checks []check, excluded []string) (report string, healthy bool) {
	var lines strings.Builder
	healthy = true
	for _, c := range checks {
		if slices.Contains(excluded, c.name) {
			fmt.Fprintf(&lines, "[+]%s excluded: ok\n", c.name)
		} else if err := c.run(); err != nil {
			healthy = false
			fmt.Fprintf(&lines, "[-]%s failed: %s\n", c.name, strings.ReplaceAll(err.Error(), "\n", "; "))
		} else {
			fmt.Fprintf(&lines, "[+]%s ok\n", c.name)
		}
	}
	for _, name := range excluded {
		if !slices.ContainsFunc(checks, func(c check) bool { return c.name == name }) {
			fmt.Fprintf(&lines, "warn: there is no check %q to exclude\n", name)
		}
	}
	return lines.String(), healthy
}
