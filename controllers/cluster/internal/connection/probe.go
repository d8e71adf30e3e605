package connection

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const probeTimeout = 5 * time.Second

// statusError is a probe's answer other than 200.
type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", int(s), http.StatusText(int(s)))
}

// IsOutage reports whether a probe failed because the server is away or busy.
func IsOutage(err error) bool {
	if status, answered := errors.AsType[statusError](err); answered {
		return status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
	}
	return utilnet.IsConnectionRefused(err) || utilnet.IsTimeout(err) || utilnet.IsProbableEOF(err)
}

// Probe requests a path through transport, for its status and headers alone.
func (c *Connection) Probe(ctx context.Context, transport http.RoundTripper, path, client string) error {
	err := c.probeOnce(ctx, transport, path, client)
	// A credential plugin may have used up the time, and its result is kept.
	config := c.current.Load().config
	hasPlugin := config.ExecProvider != nil || config.AuthProvider != nil
	if hasPlugin && errors.Is(err, context.DeadlineExceeded) {
		return c.probeOnce(ctx, transport, path, client)
	}
	return err
}

func (c *Connection) probeOnce(ctx context.Context, transport http.RoundTripper, path, client string) error {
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

// checkCredentials asks for a path that is open to every authenticated user, and to no other.
func (c *Connection) checkCredentials(ctx context.Context, next *transport) error {
	probe := func(t *transport) error { return c.Probe(ctx, t, "/api", "credential-probe") }
	err := probe(next)
	// Where the old credentials may not read discovery either, a 403 is the best possible answer.
	if errors.Is(err, statusError(http.StatusForbidden)) && probe(c.current.Load()) != nil {
		return nil
	}
	return err
}

// ServingCertificates returns the unverified chain that the server at address
// presents for serverName. Either may be empty for the connection's own.
func (c *Connection) ServingCertificates(ctx context.Context, address, serverName string) ([]*x509.Certificate, error) {
	if c.server.Scheme != "https" && address == "" {
		return nil, nil
	}
	config, server := c.current.Load().config, &url.URL{Scheme: "https", Host: address}
	proxy := config.Proxy
	if address == "" {
		server.Host = net.JoinHostPort(c.server.Hostname(), cmp.Or(c.server.Port(), "443"))
		serverName = cmp.Or(serverName, config.ServerName)
		// The environment's exceptions name the kubeconfig's server, and seldom those behind it.
		if proxy == nil {
			proxy = http.ProxyFromEnvironment
		}
	}
	var via *url.URL
	if proxy != nil {
		var err error
		if via, err = proxy(&http.Request{URL: server}); err != nil {
			return nil, err
		}
	}

	// The chain is taken in mid-handshake, before a front can refuse us for having no client certificate.
	chains := make(chan []*x509.Certificate, 2)
	tlsConfig := &tls.Config{
		ServerName:         serverName,
		InsecureSkipVerify: true, // The caller verifies the chain, and no request is sent.
		// With nothing to keep secret, the post-quantum key exchange would only cost both ends memory and time.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
		VerifyConnection: func(state tls.ConnectionState) error {
			chains <- state.PeerCertificates
			return nil
		},
	}
	dial := c.tracked(config.Dial)
	transport := &http.Transport{Proxy: http.ProxyURL(via), DialContext: dial, TLSClientConfig: tlsConfig}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := transport.NewClientConn(ctx, server.Scheme, server.Host)
	if err == nil {
		_ = conn.Close()
	}
	if via != nil && via.Scheme == "https" && len(chains) > 0 {
		<-chains // The first chain is the proxy's.
	}
	if len(chains) == 0 {
		return nil, err
	}
	return <-chains, nil
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }
