package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"
)

// CA is a throwaway certificate authority.
type CA struct {
	// PEM is the CA's certificate.
	PEM []byte

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	// chain follows each certificate that an intermediate issues.
	chain []byte
}

// NewCA makes a self-signed CA with the given common name.
func NewCA(t T, name string) *CA {
	t.Helper()
	template := certificateTemplate(name)
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
	ca := &CA{certificate: template, key: newKey(t)}
	der := ca.sign(t, template, ca.key)
	certificate, err := x509.ParseCertificate(der)
	Check(t, err)
	ca.certificate, ca.PEM = certificate, encodeCertificate(der)
	return ca
}

// Intermediate makes a CA that ca has signed.
func (ca *CA) Intermediate(t T, name string) *CA {
	t.Helper()
	intermediate := NewCA(t, name)
	intermediate.PEM = encodeCertificate(ca.sign(t, intermediate.certificate, intermediate.key))
	intermediate.chain = intermediate.PEM
	return intermediate
}

// Bundle joins the CAs' certificates.
func Bundle(cas ...*CA) []byte {
	var bundle []byte
	for _, ca := range cas {
		bundle = append(bundle, ca.PEM...)
	}
	return bundle
}

// Issue returns, as PEM, a serving certificate for loopback and dnsNames.
func (ca *CA) Issue(t T, dnsNames ...string) (certificate, key []byte) {
	t.Helper()
	template := certificateTemplate("localhost")
	template.DNSNames = slices.Concat(dnsNames, []string{"localhost"})
	template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	private := newKey(t)
	return slices.Concat(encodeCertificate(ca.sign(t, template, private)), ca.chain), encodeKey(t, private)
}

// Serve runs handler over HTTPS on loopback, under a certificate from ca.
func (ca *CA) Serve(t T, handler http.Handler) *httptest.Server {
	t.Helper()
	pair, err := tls.X509KeyPair(ca.Issue(t))
	Check(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections() // Close would wait for watches.
		server.Close()
	})
	return server
}

func (ca *CA) sign(t T, template *x509.Certificate, subject *ecdsa.PrivateKey) []byte {
	t.Helper()
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, subject.Public(), ca.key)
	Check(t, err)
	return der
}

func certificateTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		BasicConstraintsValid: true,
	}
}

func newKey(t T) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	return key
}

func encodeKey(t T, key *ecdsa.PrivateKey) []byte {
	t.Helper()
	der, err := x509.MarshalECPrivateKey(key)
	Check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
