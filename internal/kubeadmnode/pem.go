package kubeadmnode

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"

	"k8s.io/client-go/util/keyutil"

	"github.com/credkeeper/credkeeper/internal/pki"
)

var (
	errNoCertificate      = errors.New("it holds no certificate in PEM")
	errDamagedCertificate = errors.New("it holds a certificate that is cut or corrupt")
	errNoKey              = errors.New("it holds no RSA or ECDSA key in PEM")
	errDamagedKey         = errors.New("it holds a PEM block that is cut, corrupt or no RSA or ECDSA key")
)

// parseCertificates returns the certificates in PEM content, which may also hold keys.
// If one is damaged, it returns the others together with an error. No error quotes the content.
func parseCertificates(content []byte) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err == nil {
			certificates = append(certificates, certificate)
		}
	}
	switch {
	case len(certificates) < countBlocks(content, "CERTIFICATE-----"):
		return certificates, errDamagedCertificate
	case len(certificates) == 0:
		return nil, errNoCertificate
	}
	return certificates, nil
}

// parseKeyIDs returns the IDs of the public keys, private keys and certificates in PEM content, as the API server
// computes them for a token's header. If one is damaged, it returns the others together with an error.
func parseKeyIDs(content []byte) ([]string, error) {
	var keys []crypto.PublicKey
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		key := publicKeyIn(block)
		if key != nil {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errNoKey
	}
	var ids []string
	for _, key := range keys {
		id := pki.RootOfKey(key).KeyID()
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	// openssl writes the parameters of the curve before an ECDSA key.
	if len(keys) < countBlocks(content, "")-countBlocks(content, "EC PARAMETERS") {
		return ids, errDamagedKey
	}
	return ids, nil
}

// publicKeyIn returns the public key of a PEM block, or nil. The API server reads the keys that verify in one way and
// the key that signs in another, and only the second takes an ECDSA key in PKCS #8.
func publicKeyIn(block *pem.Block) crypto.PublicKey {
	encoded := pem.EncodeToMemory(block)
	public, err := keyutil.ParsePublicKeysPEM(encoded)
	if err == nil {
		return public[0]
	}
	private, _ := keyutil.ParsePrivateKeyPEM(encoded)
	signing, isECDSA := private.(*ecdsa.PrivateKey)
	if !isECDSA {
		return nil
	}
	return signing.Public()
}

// countBlocks counts the PEM blocks whose type begins with prefix, whole or not. One that is commented out is none.
func countBlocks(content []byte, prefix string) (count int) {
	for line := range bytes.Lines(content) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("-----BEGIN "+prefix)) {
			count++
		}
	}
	return count
}
