package promtoken

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// ErrNoToken is wrapped by the error of each request made while the token is missing.
var ErrNoToken = errors.New("there is no Prometheus token")

// credential is the token, or why there is none. With the zero value requests carry no token.
type credential struct {
	token   string
	missing error
	// secret is where the token is kept, or zero if that is a file.
	secret corev1.ObjectReference
}

func missing(cause error) credential {
	return credential{missing: fmt.Errorf("%w: %w", ErrNoToken, cause)}
}

// transport adds the current token to requests for one origin, and refuses all others.
type transport struct {
	origin     *url.URL
	query      url.Values
	header     http.Header
	credential atomic.Pointer[credential]
	base       atomic.Pointer[http.Transport]
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	current := t.credential.Load()
	err := current.missing
	// A redirect comes through here again, and must not take the token to another host.
	if request.URL.Scheme != t.origin.Scheme || !strings.EqualFold(hostPort(request.URL), hostPort(t.origin)) {
		err = fmt.Errorf("not following Prometheus to %s://%s: configure the final URL",
			request.URL.Scheme, request.URL.Host)
	}
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	response, err := t.base.Load().RoundTrip(t.complete(request, current.token))
	if err != nil && mayQuoteToken(err, current.token) {
		err = errors.New("the server's reply is not HTTP")
	}
	return response, err
}

// mayQuoteToken reports whether an error is unsafe to show. net/http quotes a reply that it cannot parse, and such a
// reply may echo the request.
func mayQuoteToken(err error, token string) bool {
	return strings.Contains(err.Error(), "malformed") || (token != "" && strings.Contains(err.Error(), token))
}

// complete adds the token, and the configured header and query in place of any of the request's own.
func (t *transport) complete(request *http.Request, token string) *http.Request {
	request = request.Clone(request.Context())
	for name, values := range t.header {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if len(t.query) > 0 {
		query := request.URL.Query()
		maps.Copy(query, t.query)
		request.URL.RawQuery = query.Encode()
	}
	return request
}

func hostPort(u *url.URL) string {
	defaultPort := "443"
	if u.Scheme == "http" {
		defaultPort = "80"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort))
}

// setCredential makes requests use next, and reports whether next differs from the credential before it.
func (t *transport) setCredential(next credential) bool {
	previous := t.credential.Swap(&next)
	if previous != nil && previous.token == next.token && fmt.Sprint(previous.missing) == fmt.Sprint(next.missing) {
		return false
	}
	t.closeIdleConnections()
	return true
}

func (t *transport) closeIdleConnections() {
	if base := t.base.Load(); base != nil {
		base.CloseIdleConnections()
	}
}

// podRootFiles are the cluster's CA and, on OpenShift, its service CA.
func podRootFiles() []string {
	if !kubeconfig.InPod() {
		return nil
	}
	return []string{kubeconfig.PodCAFile, filepath.Join(filepath.Dir(kubeconfig.PodCAFile), "service-ca.crt")}
}

// loadRoots makes the transport trust the system's roots, the pod's roots and the roots in caFile.
// It returns the bundle in caFile, or nil if caFile is empty.
func (t *transport) loadRoots(caFile string) (configured *bundle.Bundle, err error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, path := range podRootFiles() {
		content, err := files.Read(path, files.MaxPEM)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		roots.AppendCertsFromPEM(content)
	}
	if caFile != "" {
		configured, err = bundle.Load(caFile)
		if err != nil {
			return nil, err
		}
		roots.AppendCertsFromPEM([]byte(configured.PEM))
	}
	if base := t.base.Load(); base != nil && base.TLSClientConfig.RootCAs.Equal(roots) {
		return configured, nil
	}
	t.closeIdleConnections()
	t.base.Store(&http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: 64,
		ForceAttemptHTTP2:   true,
		HTTP2: &http.HTTP2Config{
			// Without pings, all requests would go on sharing a connection that has silently died.
			SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second,
			// By default 4 MiB of each reply would be held for a slow reader.
			MaxReceiveBufferPerStream: 256 << 10,
		},
	})
	return configured, nil
}
