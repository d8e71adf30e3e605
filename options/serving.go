package options

import (
	"fmt"
	"net"
	"strconv"

	"github.com/spf13/pflag"
)

// Serving configures the HTTP ports.
type Serving struct {
	MetricsBindAddress string
	SecurePort         int
}

// AddFlags binds the group to flags, at its defaults.
func (o *Serving) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.MetricsBindAddress, "metrics-bind-address", "",
		"Serve health and metrics on this host:port, over plain HTTP and to anyone. Off when empty or 0.")
	fs.IntVar(&o.SecurePort, "secure-port", 0, "The HTTPS port; 0 turns it off.")
}

// ServesPlain reports whether the plain HTTP port is on.
func (o *Serving) ServesPlain() bool {
	return o.MetricsBindAddress != "" && o.MetricsBindAddress != "0"
}

func (o *Serving) validate(p *problems) {
	if o.ServesPlain() {
		_, port, splitErr := net.SplitHostPort(o.MetricsBindAddress)
		_, portErr := strconv.ParseUint(port, 10, 16)
		p.check(splitErr == nil && portErr == nil, "metrics-bind-address",
			fmt.Sprintf("%q is not an address: write it as host:port, such as :8080", o.MetricsBindAddress))
	}
}
