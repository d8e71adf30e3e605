package pki

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
)

// Root is the public half of a root credential: a CA's certificate, or the bare key that verifies tokens.
type Root struct {
	// Certificate is nil for a bare key.
	Certificate *x509.Certificate
	Public      crypto.PublicKey
	// info is Public in DER.
	info []byte
}

// RootOfCA returns the Root of a CA.
func RootOfCA(ca *x509.Certificate) Root {
	return Root{Certificate: ca, Public: ca.PublicKey, info: ca.RawSubjectPublicKeyInfo}
}

// RootOfKey returns the Root of an RSA or ECDSA key.
func RootOfKey(public crypto.PublicKey) Root {
	info, _ := x509.MarshalPKIXPublicKey(public) // It cannot fail for those two.
	return Root{Public: public, info: info}
}

var errNoRoot = errors.New("it holds neither a certificate nor a public key")

// ParseRoot reads what DER returns.
func ParseRoot(der []byte) (Root, error) {
	if ca, err := x509.ParseCertificate(der); err == nil {
		return RootOfCA(ca), nil
	}
	public, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return Root{}, errNoRoot
	}
	return RootOfKey(public), nil
}

// DecodeRoot reads what PEM returns.
func DecodeRoot(content []byte) (Root, error) {
	block, _ := pem.Decode(content)
	if block == nil {
		return Root{}, errNoRoot
	}
	return ParseRoot(block.Bytes)
}

// IsZero reports whether this is no Root at all.
func (r Root) IsZero() bool { return r.info == nil }

// DER returns the certificate, or else the key.
func (r Root) DER() []byte {
	if r.Certificate != nil {
		return r.Certificate.Raw
	}
	return r.info
}

// PEM is DER as a file has it.
func (r Root) PEM() []byte {
	if r.Certificate != nil {
		return Encode(r.Certificate)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: r.info})
}

// Hash returns the SHA-256 of the key in hex, by which a node's report knows a CA.
func (r Root) Hash() string {
	digest := sha256.Sum256(r.info)
	return hex.EncodeToString(digest[:])
}

// KeyID returns the same digest as the kid of a token has it.
func (r Root) KeyID() string {
	digest := sha256.Sum256(r.info)
	return base64.RawURLEncoding.EncodeToString(digest[:])
}

// SameKey reports whether two Roots have one key.
func (r Root) SameKey(other Root) bool { return bytes.Equal(r.info, other.info) }

// Matches reports whether a private key is the Root's.
func (r Root) Matches(key crypto.Signer) bool { return r.SameKey(RootOfKey(key.Public())) }

// String names the Root in a message.
func (r Root) String() string {
	if r.Certificate != nil {
		return r.Certificate.Subject.String()
	}
	return "kid " + r.KeyID()
}
