// Package pki makes keys and certificates like those that they replace, and edits bundles of CAs.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const (
	// These two are kubeadm's defaults.
	caLifetime   = 10 * leafLifetime
	leafLifetime = 365 * 24 * time.Hour
	// backdating lets a machine whose clock is a little behind accept a new certificate.
	backdating = 5 * time.Minute
)

// Authority is a CA that can sign.
type Authority struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
}

// ParseKey reads an RSA or ECDSA private key in PEM, which are the kinds that kubeadm takes. No error quotes content.
func ParseKey(content []byte) (crypto.Signer, error) {
	key, _ := keyutil.ParsePrivateKeyPEM(content)
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return key, nil
	case *ecdsa.PrivateKey:
		return key, nil
	}
	return nil, errors.New("it holds no unencrypted RSA or ECDSA private key in PEM")
}

// NewKeyLike makes a key of the same type and size as a public key, and returns it also in PEM.
func NewKeyLike(model crypto.PublicKey) (key crypto.Signer, encoded []byte, err error) {
	switch model := model.(type) {
	case *rsa.PublicKey:
		key, err = rsa.GenerateKey(rand.Reader, model.N.BitLen())
	case *ecdsa.PublicKey:
		key, err = ecdsa.GenerateKey(model.Curve, rand.Reader)
	default:
		err = fmt.Errorf("a key of the type %T is neither RSA nor ECDSA", model)
	}
	if err != nil {
		return nil, nil, err
	}
	encoded, err = keyutil.MarshalPrivateKeyToPEM(key)
	return key, encoded, err
}

// Matches reports whether a private key is that of a certificate.
func Matches(key crypto.Signer, certificate *x509.Certificate) bool {
	public, isComparable := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return isComparable && public.Equal(certificate.PublicKey)
}

// NewCA returns a self-signed CA for a key.
func NewCA(name string, key crypto.Signer, now time.Time) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Reissue returns, in PEM, a certificate with the names and uses of an earlier certificate, and its key.
// The key is new, since the earlier key may have leaked together with the old CA's.
// The certificate lasts for a year, or as long as the earlier one if that is longer.
func (a Authority) Reissue(earlier *x509.Certificate, now time.Time) (certificate, key []byte, err error) {
	private, key, err := NewKeyLike(earlier.PublicKey)
	if err != nil {
		return nil, nil, err
	}
	expires := now.Add(leafLifetime)
	if earlier.NotAfter.After(expires) {
		expires = earlier.NotAfter
	}
	if expires.After(a.Certificate.NotAfter) {
		expires = a.Certificate.NotAfter
	}
	template := &x509.Certificate{
		Subject:               earlier.Subject,
		RawSubject:            earlier.RawSubject,
		DNSNames:              earlier.DNSNames,
		IPAddresses:           earlier.IPAddresses,
		URIs:                  earlier.URIs,
		EmailAddresses:        earlier.EmailAddresses,
		KeyUsage:              earlier.KeyUsage,
		ExtKeyUsage:           earlier.ExtKeyUsage,
		NotBefore:             now.Add(-backdating),
		NotAfter:              expires,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, private.Public(), a.Key)
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), key, nil
}
