package connection

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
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

// ServingCertificates returns the unverified chain that the server presents
// for serverName, or for the connection's own name if that is empty.
func (c *Connection) ServingCertificates(ctx context.Context, serverName string) ([]*x509.Certificate, error) {
	if c.server.Scheme != "https" {
		return nil, nil
	}
	config := c.current.Load().config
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
	err := c.Probe(ctx, roundTripperFunc(func(request *http.Request) (*http.Response, error) {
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
