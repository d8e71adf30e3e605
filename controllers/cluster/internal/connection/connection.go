// Package connection is the transport to one API server, with credentials that can be replaced.
package connection

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/newconn"
)

// Connection is an http.RoundTripper that sends each request with the newest credentials.
type Connection struct {
	// OnDial, when set before the first request, is told of each socket that the shared transport opens.
	OnDial func()
	// OnRejection, when set as early, is told of each 401 to the connection's own credentials.
	OnRejection func()

	server *url.URL
	// userAgent names the client that sends one of the connection's own probes.
	userAgent func(client string) string
	current   atomic.Pointer[transport]
	// reads limits how fast replies are read. It is nil for a server that is trusted.
	reads *rate.Limiter

	// rejected is set while the last reply to the connection's own credentials was 401.
	rejected atomic.Bool

	sockets *connrotation.ConnectionTracker
	// open ends with Close, to abort dials that are under way.
	open     context.Context
	markShut context.CancelFunc
}

// transport has one set of credentials.
type transport struct {
	http.RoundTripper
	config *rest.Config
}

// New returns a Connection. It sends no request.
// To a server that is not trusted, it follows no redirect and bounds each reply.
func New(config *rest.Config, trusted bool, userAgent func(client string) string) (*Connection, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	c := &Connection{server: server, userAgent: userAgent, sockets: connrotation.NewConnectionTracker()}
	if !trusted {
		c.reads = rate.NewLimiter(readRate, readBurst)
	}
	c.open, c.markShut = context.WithCancel(context.Background())
	first, err := c.newTransport(config)
	c.current.Store(first)
	return c, err
}

func (c *Connection) newTransport(config *rest.Config) (*transport, error) {
	tracked := forTransport(config)
	if config.Transport == nil {
		tracked.Dial = c.announced(c.tracked(config.Dial))
		// Most of what a fleet writes to its targets is pings, for which batching only wakes another thread.
		if c.reads == nil {
			tracked.Dial = batching(tracked.Dial)
		}
	}
	var roundTripper http.RoundTripper
	var err error
	if c.reads == nil {
		roundTripper, err = rest.TransportFor(tracked)
	} else {
		roundTripper, err = untrustedTransport(tracked, c.reads, pingAfter)
	}
	if err != nil {
		return nil, err
	}
	return &transport{RoundTripper: roundTripper, config: rest.CopyConfig(config)}, nil
}

// forTransport returns a copy of config from which to build a transport.
func forTransport(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	// client-go keeps one OIDC provider for each host, with its first tokens.
	// So new tokens get a host of their own, for which the transport has no other use.
	if config.AuthProvider != nil {
		config.Host += fmt.Sprintf("#%x", sha256.Sum256(fmt.Append(nil, config.AuthProvider.Config)))
	}
	return config
}

// announced returns a dial function that calls OnDial for each socket.
func (c *Connection) announced(dial connrotation.DialFunc) connrotation.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dial(ctx, network, address)
		if err == nil && c.OnDial != nil {
			c.OnDial()
		}
		return socket, err
	}
}

// tracked returns a dial function whose sockets Close can reach.
func (c *Connection) tracked(dial connrotation.DialFunc) connrotation.DialFunc {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialerWithTracker(dial, c.sockets)
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		// net/http lets a dial go on after its request was cancelled.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.open, cancel)()
		socket, err := dialer.DialContext(ctx, network, address)
		if err == nil && c.open.Err() != nil {
			_ = socket.Close()
			return nil, net.ErrClosed
		}
		return socket, err
	}
}

// Server is the API server's address. Callers must not change it.
func (c *Connection) Server() *url.URL { return c.server }

// ServerName is empty unless the configuration has one.
func (c *Connection) ServerName() string { return c.current.Load().config.ServerName }

// RoundTrip implements http.RoundTripper.
func (c *Connection) RoundTrip(request *http.Request) (*http.Response, error) {
	if as, asked := newconn.From(request.Context()); asked {
		return c.sendOnce(request, as)
	}
	response, err := c.current.Load().RoundTrip(request)
	if err != nil {
		return nil, err
	}
	rejected := response.StatusCode == http.StatusUnauthorized
	c.rejected.Store(rejected)
	if rejected && c.OnRejection != nil {
		c.OnRejection()
	}
	return response, nil
}

// Rejected reports whether the server's last reply to the connection's credentials was 401.
func (c *Connection) Rejected() bool { return c.rejected.Load() }

// ProxyURL returns the proxy that the configuration names, or nil. A proxy from the environment does not count.
func (c *Connection) ProxyURL() *url.URL {
	proxy := c.current.Load().config.Proxy
	if proxy == nil {
		return nil
	}
	address, _ := proxy(&http.Request{URL: c.server}) // With an error there is no proxy to name.
	return address
}

// Update switches to config's credentials and CA, if the server accepts them.
// Requests under way, watches included, finish with the old ones.
//
// If the pair fails, it still takes up the half that works with the other's old
// value, so that a wrong CA does not let a token expire, or the reverse.
func (c *Connection) Update(ctx context.Context, config *rest.Config) error {
	err := c.switchTo(ctx, config)
	if err == nil || IsOutage(err) {
		return err
	}
	inUse := c.current.Load().config
	// A server that a new CA does not verify must not get the credentials with verification off.
	if sameCA(config, inUse) || sameIdentity(config, inUse) || inUse.Insecure {
		return err
	}
	for _, half := range []*rest.Config{withCA(config, inUse), withCA(inUse, config)} {
		if c.switchTo(ctx, half) == nil {
			klog.FromContext(ctx).Info("Took up only one of the changed credentials and CA",
				"credentials", sameIdentity(half, config))
			break
		}
	}
	return err
}

func (c *Connection) switchTo(ctx context.Context, config *rest.Config) error {
	next, err := c.newTransport(config)
	if err != nil {
		return err
	}
	if err := c.checkCredentials(ctx, next); err != nil {
		utilnet.CloseIdleConnectionsFor(next.RoundTripper)
		return err
	}
	utilnet.CloseIdleConnectionsFor(c.current.Swap(next).RoundTripper)
	c.rejected.Store(false)
	return nil
}

// withCA returns a copy of config that trusts the server as other does.
func withCA(config, other *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.CAData, config.CAFile, config.Insecure = other.CAData, other.CAFile, other.Insecure
	return config
}

func sameCA(a, b *rest.Config) bool {
	return bytes.Equal(a.CAData, b.CAData) && a.Insecure == b.Insecure
}

func sameIdentity(a, b *rest.Config) bool {
	return a.BearerToken == b.BearerToken && bytes.Equal(a.CertData, b.CertData) && bytes.Equal(a.KeyData, b.KeyData)
}

// Close closes every socket, and lets no new one open.
func (c *Connection) Close() {
	c.markShut()
	c.sockets.CloseAll()
}
