// Package testcert makes certificates for unit tests.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Pair is a certificate and its key.
type Pair struct {
	Certificate *x509.Certificate
	PEM, KeyPEM string
	key         *ecdsa.PrivateKey
}

// NewCA returns a self-signed CA.
func NewCA(t testing.TB, name string) *Pair {
	t.Helper()
	return issue(t, nil, caTemplate(name))
}

// Intermediate returns a CA that p has signed.
func (p *Pair) Intermediate(t testing.TB, name string) *Pair {
	t.Helper()
	return issue(t, p, caTemplate(name))
}

func caTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
}

// Server returns a serving certificate for the loopback address and any names.
func (p *Pair) Server(t testing.TB, names ...string) *Pair {
	t.Helper()
	return issue(t, p, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "server"},
		DNSNames:    names,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

// Client returns a client certificate for a user.
func (p *Pair) Client(t testing.TB, user string) *Pair {
	t.Helper()
	return issue(t, p, &x509.Certificate{
		Subject:     pkix.Name{CommonName: user},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// TLS returns the pair as a server takes it.
func (p *Pair) TLS() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{p.Certificate.Raw}, PrivateKey: p.key}
}

func issue(t testing.TB, issuer *Pair, template *x509.Certificate) *Pair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if issuer == nil {
		issuer = &Pair{Certificate: template, key: key}
	}
	// Wide enough for the real clock, and for the fake one that starts in 2000.
	template.NotBefore, template.NotAfter = time.Unix(0, 0), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	return &Pair{
		Certificate: certificate,
		PEM:         string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		KeyPEM:      string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
		key:         key,
	}
}

// File returns the path of a new file that was written long ago.
func File(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	Write(t, path, content)
	return path
}

// Write replaces a file in one step, and dates it so that no reader waits for it to settle.
func Write(t testing.TB, path, content string) {
	t.Helper()
	check(t, os.WriteFile(path+".new", []byte(content), 0o600))
	check(t, os.Chtimes(path+".new", time.Time{}, time.Unix(1, 0)))
	check(t, os.Rename(path+".new", path))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
