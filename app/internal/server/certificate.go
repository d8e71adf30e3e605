package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/credkeeper/credkeeper/internal/files"
)

// Certificate is the serving certificate. It may change while the port is open.
type Certificate struct {
	current atomic.Pointer[tls.Certificate]
}

// SelfSign serves a new certificate that is kept in memory only.
func (c *Certificate) SelfSign() error {
	// client-go's helper makes two RSA keys, which would be most of start-up's CPU.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "credkeeper"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(10, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err == nil {
		c.current.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key})
	}
	return err
}

// Load serves the pair in the files. After an error the previous pair stays.
func (c *Certificate) Load(certFile, keyFile string) error {
	certificate, certErr := files.Read(certFile, files.MaxPEM)
	key, keyErr := files.Read(keyFile, files.MaxPEM)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return fmt.Errorf("%s and %s are not a PEM certificate and its key: %w", certFile, keyFile, err)
	}
	c.current.Store(&pair)
	return nil
}

// TLSConfig serves whichever pair is current at each handshake.
func (c *Certificate) TLSConfig(minVersion uint16) *tls.Config {
	return &tls.Config{
		MinVersion:     minVersion,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	}
}
