package options

import (
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
)

// Serving configures the HTTPS port and the plain one.
type Serving struct {
	BindAddress        string
	SecurePort         int
	CertFile, KeyFile  string
	TLSMinVersion      string
	AlwaysAllowPaths   []string
	Profiling          bool
	MetricsBindAddress string
}

// AddFlags binds the group to flags, at its defaults.
func (o *Serving) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.BindAddress, "bind-address", "0.0.0.0",
		"The IP address of the HTTPS port. 0.0.0.0 and :: both mean every address.")
	fs.IntVar(&o.SecurePort, "secure-port", 10269,
		"The HTTPS port; 0 turns it off. The home cluster authenticates and authorizes its callers.")
	fs.StringVar(&o.CertFile, "tls-cert-file", "",
		"The serving certificate, followed by any intermediates. Reloaded on change. "+
			"Without it, a self-signed certificate is made and kept in memory.")
	fs.StringVar(&o.KeyFile, "tls-private-key-file", "", "The key of --tls-cert-file.")
	fs.StringVar(&o.TLSMinVersion, "tls-min-version", "VersionTLS12",
		"The oldest TLS version to accept: "+tlsVersions()+".")
	healthPaths := []string{"/healthz", "/readyz", "/livez"}
	fs.StringSliceVar(&o.AlwaysAllowPaths, "authorization-always-allow-paths", healthPaths,
		"Paths of the HTTPS port that need no token. A final * matches any ending.")
	fs.BoolVar(&o.Profiling, "profiling", false, "Serve /debug/pprof/ on the HTTPS port.")
	fs.StringVar(&o.MetricsBindAddress, "metrics-bind-address", "",
		"Serve health and metrics on this host:port, over plain HTTP and with no authentication. Off when empty or 0.")
}

func tlsVersions() string { return strings.Join(cliflag.TLSPossibleVersions(), ", ") }

// ServesPlain reports whether the plain HTTP port is on.
func (o *Serving) ServesPlain() bool {
	return o.MetricsBindAddress != "" && o.MetricsBindAddress != "0"
}

func (o *Serving) validate(p *problems) {
	p.check(net.ParseIP(o.BindAddress) != nil, "bind-address",
		fmt.Sprintf("%q is not an IP address: use one such as 127.0.0.1, without a port", o.BindAddress))
	p.check(o.SecurePort >= 0 && o.SecurePort <= math.MaxUint16, "secure-port",
		fmt.Sprintf("%d is not a port: use 1 to 65535, or 0 for none", o.SecurePort))
	p.check(o.CertFile == "" || o.KeyFile != "", "tls-private-key-file", "it is missing, and --tls-cert-file needs it")
	p.check(o.KeyFile == "" || o.CertFile != "", "tls-cert-file", "it is missing, and --tls-private-key-file needs it")
	_, err := cliflag.TLSVersion(o.TLSMinVersion)
	p.check(err == nil, "tls-min-version", fmt.Sprintf("%q is unknown: use one of %s", o.TLSMinVersion, tlsVersions()))
	for _, path := range o.AlwaysAllowPaths {
		p.check(!strings.Contains(strings.TrimSuffix(path, "*"), "*"), "authorization-always-allow-paths",
			fmt.Sprintf("%q has a * inside: use it only at the end", path))
	}
	p.check(!o.Profiling || o.SecurePort != 0, "profiling", "it is served on the HTTPS port: set --secure-port")
	if o.ServesPlain() {
		_, port, splitErr := net.SplitHostPort(o.MetricsBindAddress)
		_, portErr := strconv.ParseUint(port, 10, 16)
		p.check(splitErr == nil && portErr == nil, "metrics-bind-address",
			fmt.Sprintf("%q is not an address: write it as host:port, such as :8080", o.MetricsBindAddress))
	}
}

// Gateway configures the Prometheus gateway.
type Gateway struct {
	Enabled     bool
	Timeout     time.Duration
	MaxInFlight int
}

// AddFlags binds the group to flags, at its defaults.
func (o *Gateway) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.Enabled, "prometheus-gateway", false,
		"Serve Prometheus' read API under /prometheus/ on the HTTPS port, using credkeeper's Prometheus token.")
	fs.DurationVar(&o.Timeout, "prometheus-gateway-timeout", 2*time.Minute,
		"How long one request may take; beyond that the answer is 504.")
	fs.IntVar(&o.MaxInFlight, "prometheus-gateway-max-in-flight", 32,
		"How many requests each replica serves at once; beyond that the answer is 429.")
}

func (o *Gateway) validate(p *problems) {
	p.atLeast("prometheus-gateway-timeout", o.Timeout, 100*time.Millisecond)
	p.atLeastOne("prometheus-gateway-max-in-flight", o.MaxInFlight)
}
