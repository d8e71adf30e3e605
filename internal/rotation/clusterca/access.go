package clusterca

import (
	"bytes"
	"net/http"
	"slices"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// Access keeps the driver in the cluster while the CA of its own credential is replaced. It trusts both CAs.
// And when a server answers 401, it tries its other credentials: in any state, every server accepts one of them.
type Access struct {
	// config is the operator's own, and trusted has its CAs with both of the rotation.
	config  *rest.Config
	trusted []byte
	dir     *kind.Dir
	// Each of these has a client certificate and its key. oldAdmin is empty if the operator's credential is no
	// certificate from the old CA.
	oldAdmin, newAdmin []byte
	// credentials are those of the Dir, and transports has one transport for each.
	credentials [][]byte
	transports  []http.RoundTripper
	// first is the transport that is tried first. The operator's own comes after those of the Dir.
	first atomic.Int32
}

// NewAccess returns an Access for the operator's configuration, and for what a Dir holds.
func NewAccess(operator *rest.Config, dir *kind.Dir) (*Access, error) {
	a := &Access{config: operator, trusted: operator.CAData, dir: dir}
	if !dir.IsFilled() {
		return a, nil
	}
	var err error
	if a.newAdmin, err = dir.Read(newAdminFile); err != nil {
		return nil, err
	}
	a.oldAdmin, _ = dir.Read(oldAdminFile) // Not every rotation has this file.
	// Without a CA the operator calls a proxy with a public certificate, or verifies nothing.
	if len(a.trusted) > 0 {
		a.trusted = pki.With(pki.With(a.trusted, dir.Old.Certificate), dir.New.Certificate)
	}
	for _, credential := range [][]byte{a.oldAdmin, a.newAdmin} {
		if len(credential) == 0 {
			continue
		}
		config := rest.AnonymousClientConfig(operator)
		config.CAData = a.trusted
		config.CertData, config.KeyData = splitCredential(credential)
		transport, err := rest.TransportFor(config)
		if err != nil {
			return nil, err
		}
		a.credentials, a.transports = append(a.credentials, credential), append(a.transports, transport)
	}
	a.first.Store(int32(len(a.transports)))
	return a, nil
}

// Config returns the configuration for the driver's clients.
func (a *Access) Config() *rest.Config {
	config := rest.CopyConfig(a.config)
	config.CAData = a.trusted
	config.Wrap(func(own http.RoundTripper) http.RoundTripper { return fallback{a, own} })
	return config
}

// prefer has one of the Dir's credentials tried first. With no credential it is the operator's own.
func (a *Access) prefer(credential []byte) {
	at := slices.IndexFunc(a.credentials, func(held []byte) bool { return bytes.Equal(held, credential) })
	if at < 0 {
		at = len(a.transports)
	}
	a.first.Store(int32(at))
}

type fallback struct {
	*Access
	own http.RoundTripper
}

// RoundTrip implements http.RoundTripper.
func (f fallback) RoundTrip(request *http.Request) (*http.Response, error) {
	all := append(slices.Clone(f.transports), f.own)
	first := int(f.first.Load())
	for tried := 0; ; tried++ {
		at := (first + tried) % len(all)
		response, err := all[at].RoundTrip(request)
		if err != nil {
			return nil, err
		}
		if response.StatusCode != http.StatusUnauthorized {
			f.first.CompareAndSwap(int32(first), int32(at))
			return response, nil
		}
		if tried == len(all)-1 || (request.Body != nil && request.GetBody == nil) {
			return response, nil
		}
		_ = response.Body.Close()
		if request.Body != nil {
			request = request.Clone(request.Context())
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// WrappedRoundTripper lets client-go close the idle connections of the operator's own transport.
func (f fallback) WrappedRoundTripper() http.RoundTripper { return f.own }
