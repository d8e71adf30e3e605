package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/credkeeper/credkeeper/internal/files"
)

const probeTimeout = 5 * time.Second

// connection sends each request over the link with the newest credentials.
type connection struct {
	current atomic.Pointer[link]

	mu      sync.Mutex
	trust   string
	sockets *connrotation.ConnectionTracker
}

// link is a transport with one set of credentials.
type link struct {
	http.RoundTripper
	config *rest.Config
}

func (c *connection) newLink(config *rest.Config) (*link, error) {
	config = rest.CopyConfig(config)
	if config.Transport == nil {
		dial := config.Dial
		if dial == nil {
			dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
		}
		config.Dial = connrotation.NewDialerWithTracker(dial, c.sockets).DialContext
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &link{RoundTripper: transport, config: config}, nil
}

// use switches to next. Requests under way, watches included, finish on the old link.
func (c *connection) use(next *link) {
	if old := c.current.Swap(next); old != nil {
		utilnet.CloseIdleConnectionsFor(old.RoundTripper)
	}
}

func (c *connection) RoundTrip(request *http.Request) (*http.Response, error) {
	return c.current.Load().RoundTrip(request)
}

func (c *connection) close() { c.sockets.CloseAll() }

func (c *connection) ca() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trust
}

func (c *connection) setCA(ca string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trust = ca
}

func trustedCA(config *rest.Config) (string, error) {
	if len(config.CAData) > 0 || config.CAFile == "" {
		return string(config.CAData), nil
	}
	content, err := files.Read(config.CAFile, files.MaxPEM)
	return string(content), err
}

// statusError is a probe's answer other than 200.
type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", int(s), http.StatusText(int(s)))
}

// get requests a path for its status and headers alone.
func (c *Cluster) get(ctx context.Context, transport http.RoundTripper, path, client string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.JoinPath(path).String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", c.userAgent(client))
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 1<<16))
	if response.StatusCode != http.StatusOK {
		return statusError(response.StatusCode)
	}
	return nil
}

// ServingCertificates returns the chain, leaf first and unverified, that the
// API server presents to a client that asks for serverName, or for the
// connection's own name if that is empty. It is nil for a server without TLS.
func (c *Cluster) ServingCertificates(ctx context.Context, serverName string) ([]*x509.Certificate, error) {
	if c.server.Scheme != "https" {
		return nil, nil
	}
	config := c.connection.current.Load().config
	if serverName == "" {
		serverName = config.ServerName
	}
	proxy := config.Proxy
	if proxy == nil {
		proxy = http.ProxyFromEnvironment
	}
	// The request carries no credential, and only the handshake is looked at.
	transport := &http.Transport{
		Proxy:             proxy,
		DialContext:       config.Dial,
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{ServerName: serverName, InsecureSkipVerify: true}, // The caller verifies the chain.
	}
	var chain []*x509.Certificate
	err := c.get(ctx, roundTripperFunc(func(request *http.Request) (*http.Response, error) {
		response, err := transport.RoundTrip(request)
		if err == nil && response.TLS != nil {
			chain = response.TLS.PeerCertificates
		}
		return response, err
	}), "/livez/ping", "certificate-probe")
	if errors.As(err, new(statusError)) {
		err = nil
	}
	return chain, err
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }
