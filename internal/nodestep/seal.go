package nodestep

import (
	"crypto"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// A CA's key travels through the API in a pod's spec, so it is sealed with HPKE to a key that never leaves the node.

const (
	sealInfo    = "credkeeper: a CA's private key"
	proofPrefix = "credkeeper: a node's sealing key\n"
)

func kem() hpke.KEM { return hpke.DHKEM(ecdh.X25519()) }

// NewSealingKey returns a private key for a node to keep.
func NewSealingKey() ([]byte, error) {
	key, err := kem().GenerateKey()
	if err != nil {
		return nil, err
	}
	return key.Bytes()
}

// Offer returns the public half of a sealing key, signed with the node's present CA key. Anyone who may edit a Node
// can put a key in its report, and the signature keeps the driver from sealing the new CA to such a key.
func Offer(sealingKey []byte, caKey crypto.Signer) (*nodereport.SealingKey, error) {
	key, err := kem().NewPrivateKey(sealingKey)
	if err != nil {
		return nil, err
	}
	public := key.PublicKey().Bytes()
	digest := sha256.Sum256(proofOf(public))
	signature, err := caKey.Sign(rand.Reader, digest[:], crypto.SHA256)
	return &nodereport.SealingKey{Public: public, Signature: signature}, err
}

func proofOf(public []byte) []byte { return append([]byte(proofPrefix), public...) }

// Seal encrypts a private key to a node that has shown itself to hold the key of one of two CAs.
func (m Move) Seal(offer *nodereport.SealingKey, privateKey []byte) ([]byte, error) {
	if offer == nil {
		return nil, errors.New("its report has no sealing key")
	}
	signedOffer := func(ca *x509.Certificate) bool {
		algorithm := x509.SHA256WithRSA
		if ca.PublicKeyAlgorithm == x509.ECDSA {
			algorithm = x509.ECDSAWithSHA256
		}
		return ca.CheckSignature(algorithm, proofOf(offer.Public), offer.Signature) == nil
	}
	if !slices.ContainsFunc([]*x509.Certificate{m.From, m.To}, signedOffer) {
		return nil, errors.New("the sealing key in its report is not signed by the cluster's CA")
	}
	public, err := kem().NewPublicKey(offer.Public)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(sealInfo), privateKey)
}

// Unseal decrypts what Seal returns.
func Unseal(sealingKey, sealed []byte) ([]byte, error) {
	key, err := kem().NewPrivateKey(sealingKey)
	if err != nil {
		return nil, err
	}
	return hpke.Open(key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(sealInfo), sealed)
}
