package nodestep

import (
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// A new private key travels through the API in a pod's spec, so it is sealed with HPKE to a key that never leaves
// the node.

const (
	sealInfo    = "credkeeper: a root credential's private key"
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

// Offer returns the public half of a sealing key, signed with the node's present root keys. Anyone who may edit a Node
// can put a key in its report, and the signatures keep the driver from sealing to such a key.
// They do not stop a thief of a root key who can still reach the API.
func Offer(sealingKey []byte, rootKeys ...crypto.Signer) (*nodereport.SealingKey, error) {
	key, err := kem().NewPrivateKey(sealingKey)
	if err != nil {
		return nil, err
	}
	offer := &nodereport.SealingKey{Public: key.PublicKey().Bytes()}
	digest := sha256.Sum256(proofOf(offer.Public))
	for _, rootKey := range rootKeys {
		signature, err := rootKey.Sign(rand.Reader, digest[:], crypto.SHA256)
		if err != nil {
			return nil, err
		}
		offer.Signatures = append(offer.Signatures, signature)
	}
	return offer, nil
}

func proofOf(public []byte) []byte { return append([]byte(proofPrefix), public...) }

// Seal encrypts a private key to a node that has shown itself to hold the key of one of some roots.
func Seal(offer *nodereport.SealingKey, privateKey []byte, roots ...pki.Root) ([]byte, error) {
	if offer == nil {
		return nil, errors.New("its report has no sealing key")
	}
	signedOffer := func(root pki.Root) bool {
		algorithm := x509.SHA256WithRSA
		if _, isECDSA := root.Public.(*ecdsa.PublicKey); isECDSA {
			algorithm = x509.ECDSAWithSHA256
		}
		verifier := &x509.Certificate{PublicKey: root.Public}
		return slices.ContainsFunc(offer.Signatures, func(signature []byte) bool {
			return verifier.CheckSignature(algorithm, proofOf(offer.Public), signature) == nil
		})
	}
	if !slices.ContainsFunc(roots, signedOffer) {
		return nil, errors.New("the sealing key in its report is not signed by the key that is being replaced")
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
