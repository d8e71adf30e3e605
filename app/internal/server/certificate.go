package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	certutil "k8s.io/client-go/util/cert"

	"github.com/credkeeper/credkeeper/internal/files"
)

// Certificate is the serving certificate. It may change while the port is open.
type Certificate struct {
	current atomic.Pointer[tls.Certificate]
}

// SelfSign serves a new certificate that is kept in memory only.
func (c *Certificate) SelfSign() error {
	certificate, key, err := certutil.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, nil)
	if err != nil {
		return err
	}
	return c.use(certificate, key)
}

// Load serves the pair in the files. After an error the previous pair stays.
func (c *Certificate) Load(certFile, keyFile string) error {
	certificate, certErr := files.Read(certFile, files.MaxPEM)
	key, keyErr := files.Read(keyFile, files.MaxPEM)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	if err := c.use(certificate, key); err != nil {
		return fmt.Errorf("%s and %s are not a PEM certificate and its key: %w", certFile, keyFile, err)
	}
	return nil
}

func (c *Certificate) use(certificate, key []byte) error {
	pair, err := tls.X509KeyPair(certificate, key)
	if err == nil {
		c.current.Store(&pair)
	}
	return err
}

// TLSConfig serves whichever pair is current at each handshake.
func (c *Certificate) TLSConfig(minVersion uint16) *tls.Config {
	return &tls.Config{ //nolint:gosec // The operator chooses the version.
		MinVersion:     minVersion,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	}
}
