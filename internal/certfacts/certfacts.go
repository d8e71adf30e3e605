// Package certfacts summarizes a certificate: whom it names, when it expires, and which key has signed it.
package certfacts

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"time"
)

// Usage is what a certificate is for.
type Usage string

// The usages. A certificate that serves and also authenticates counts as Client.
const (
	CA      Usage = "ca"
	Client  Usage = "client"
	Serving Usage = "serving"
)

// Certificate holds the public facts of a certificate. Its JSON is part of a node's report.
type Certificate struct {
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
	// User is the name by which an API server knows a client: the common name.
	User      string    `json:"user,omitempty"`
	Usage     Usage     `json:"usage"`
	NotBefore time.Time `json:"notBefore"`
	Expires   time.Time `json:"expires"`
	// SHA256 is the fingerprint of the certificate, as openssl and the audit log give it.
	SHA256 string `json:"sha256"`
	// Key identifies a CA's public key, which stays the same when the CA's certificate is renewed or cross-signed.
	Key string `json:"key,omitempty"`
	// SignedBy has the Key of the CA whose signature is on the certificate, then that CA's signer, and so on.
	// It is empty if none of the CAs at hand has signed it.
	SignedBy []string `json:"signedBy,omitempty"`
}

// Of summarizes a certificate, and looks among cas for its signers. It checks signatures, and no validity period.
func Of(certificate *x509.Certificate, cas []*x509.Certificate) Certificate {
	fingerprint := sha256.Sum256(certificate.Raw)
	facts := Certificate{
		Subject:   certificate.Subject.String(),
		Issuer:    certificate.Issuer.String(),
		Usage:     usageOf(certificate),
		NotBefore: certificate.NotBefore.UTC(),
		Expires:   certificate.NotAfter.UTC(),
		SHA256:    hex.EncodeToString(fingerprint[:]),
		SignedBy:  signers(certificate, cas),
	}
	switch facts.Usage {
	case CA:
		facts.Key = Key(certificate)
	case Client:
		facts.User = certificate.Subject.CommonName
	}
	return facts
}

func usageOf(certificate *x509.Certificate) Usage {
	usages := certificate.ExtKeyUsage
	switch {
	case certificate.IsCA:
		return CA
	case len(usages) == 0 || slices.Contains(usages, x509.ExtKeyUsageClientAuth):
		return Client
	}
	return Serving
}

// Key returns the SHA-256 of a certificate's public key, which kubeadm calls the CA's hash.
func Key(certificate *x509.Certificate) string {
	digest := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(digest[:])
}

// Signed reports whether a CA has signed a certificate.
func Signed(ca, certificate *x509.Certificate) bool {
	return bytes.Equal(certificate.RawIssuer, ca.RawSubject) && certificate.CheckSignatureFrom(ca) == nil
}

// maxChain bounds the work that a file of many CAs can cause.
const maxChain = 8

func signers(certificate *x509.Certificate, cas []*x509.Certificate) (keys []string) {
	for range maxChain {
		at := slices.IndexFunc(cas, func(ca *x509.Certificate) bool { return Signed(ca, certificate) })
		if at < 0 || slices.Contains(keys, Key(cas[at])) {
			break
		}
		certificate = cas[at]
		keys = append(keys, Key(certificate))
	}
	return keys
}
