package bundle

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"
)

// Read returns what a client would trust of content, or nil if that is nothing.
//
// The result is safe to publish. Its PEM is content if Parse accepts that, and otherwise the certificates alone.
func Read(content string) *Bundle {
	if whole, err := Parse(content); err == nil {
		return whole
	}
	var certificates []byte
	for block, rest := pem.Decode([]byte(content)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := certificateIn(block); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	b, _ := Parse(string(certificates))
	return b
}

// Trust is which clients accept a server's certificate. A greater value means more clients.
type Trust int

const (
	// Untrusted means that no client accepts the certificate.
	Untrusted Trust = iota
	// GoOnly means that the chain ends in an intermediate or a leaf of the bundle, which OpenSSL refuses by default.
	GoOnly
	// Trusted means that the chain ends in a self-signed certificate of the bundle.
	Trusted
)

// Trust judges a server's chain, leaf first, at the given time. It does not check host names.
func (b *Bundle) Trust(chain []*x509.Certificate, now time.Time) Trust {
	paths := func(roots, intermediates []*x509.Certificate) [][]*x509.Certificate {
		options := x509.VerifyOptions{Roots: pool(roots), Intermediates: pool(intermediates), CurrentTime: now}
		found, _ := chain[0].Verify(options)
		return found
	}
	issuedByAnother := func(c *x509.Certificate) bool { return !bytes.Equal(c.RawIssuer, c.RawSubject) }
	roots := slices.DeleteFunc(slices.Clone(b.Certificates), issuedByAnother)
	switch {
	case slices.ContainsFunc(paths(roots, slices.Concat(chain[1:], b.Certificates)), endsSelfSigned):
		return Trusted
	case len(paths(b.Certificates, chain[1:])) > 0:
		return GoOnly
	}
	return Untrusted
}

// endsSelfSigned reports whether a path ends in a self-signed certificate. Comparing names is not enough,
// since a cross-signed CA may have its issuer's name.
func endsSelfSigned(path []*x509.Certificate) bool {
	root := path[len(path)-1]
	return root.CheckSignature(root.SignatureAlgorithm, root.RawTBSCertificate, root.Signature) == nil
}

// Contains reports whether b has every certificate of other.
func (b *Bundle) Contains(other *Bundle) bool {
	for _, certificate := range other.Certificates {
		if !slices.ContainsFunc(b.Certificates, certificate.Equal) {
			return false
		}
	}
	return true
}

// SetDigest is the same for two bundles that trust the same certificates, in any order and layout.
func (b *Bundle) SetDigest() Digest {
	hash := sha256.New()
	byDER := func(a, b *x509.Certificate) int { return bytes.Compare(a.Raw, b.Raw) }
	for _, c := range slices.SortedFunc(slices.Values(b.Certificates), byDER) {
		hash.Write(c.Raw)
	}
	return Digest(hash.Sum(nil))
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
