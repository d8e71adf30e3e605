package bundle

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"time"
)

// Read returns what a client would trust of content, or nil if that is nothing.
// Clients skip what is no certificate, where Parse refuses it.
//
// The result is safe to publish. Its PEM is content if that only adds revocation
// lists to a valid bundle, and otherwise the certificates alone.
func Read(content string) *Bundle {
	if strict, err := Parse(content); err == nil {
		return strict
	}
	var certificates []byte
	harmless := 0
	for block, rest := pem.Decode([]byte(content)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := certificateIn(block); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
			harmless++
		} else if block.Type == "X509 CRL" {
			harmless++
		}
	}
	b, err := Parse(string(certificates))
	if err == nil && checkText(content) == nil && strings.Count(content, beginMarker) == harmless {
		b.PEM, b.Digest = content, DigestOf(content)
	}
	return b
}

// Trust is which clients accept a server's certificate. A greater value is more of them.
type Trust int

const (
	// Untrusted means that no client does.
	Untrusted Trust = iota
	// GoOnly means that the chain ends in an intermediate or a leaf of the bundle, which OpenSSL refuses by default.
	GoOnly
	// Trusted means that it ends in a self-signed certificate of the bundle.
	Trusted
)

// Trust judges a server's chain, leaf first, at the given time. Host names are left aside.
func (b *Bundle) Trust(chain []*x509.Certificate, now time.Time) Trust {
	verifies := func(roots, intermediates []*x509.Certificate) bool {
		_, err := chain[0].Verify(x509.VerifyOptions{Roots: pool(roots), Intermediates: pool(intermediates), CurrentTime: now})
		return err == nil
	}
	roots := slices.DeleteFunc(slices.Clone(b.Certificates), func(c *x509.Certificate) bool { return !isSelfSigned(c) })
	switch {
	case verifies(roots, slices.Concat(chain[1:], b.Certificates)):
		return Trusted
	case verifies(b.Certificates, chain[1:]):
		return GoOnly
	}
	return Untrusted
}

// isSelfSigned checks the signature too, since a cross-signed CA may have its issuer's name.
func isSelfSigned(c *x509.Certificate) bool {
	return bytes.Equal(c.RawIssuer, c.RawSubject) && c.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature) == nil
}

// Contains reports whether b has every certificate of other.
func (b *Bundle) Contains(other *Bundle) bool {
	return !slices.ContainsFunc(other.Certificates, func(c *x509.Certificate) bool { return !slices.ContainsFunc(b.Certificates, c.Equal) })
}

// SameCertificates reports whether two bundles trust the same set, in any order and layout.
func (b *Bundle) SameCertificates(other *Bundle) bool {
	return len(b.Certificates) == len(other.Certificates) && b.Contains(other)
}

// Fingerprint is the SHA-256 of a certificate's DER, as `openssl x509 -fingerprint` computes it.
func Fingerprint(c *x509.Certificate) string { return DigestOf(string(c.Raw)).String() }

func pool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
