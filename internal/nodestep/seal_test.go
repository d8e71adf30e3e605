package nodestep

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

var secret = []byte("the private key of the new CA")

func signerOf(ca *testcert.Pair) crypto.Signer { return ca.TLS().PrivateKey.(crypto.Signer) }

func newOffer(t *testing.T, caKey crypto.Signer) ([]byte, *nodereport.SealingKey) {
	sealingKey, err := NewSealingKey()
	expect.NoError(t, err)
	offer, err := Offer(sealingKey, caKey)
	expect.NoError(t, err)
	return sealingKey, offer
}

func TestOnlyTheNodeCanUnseal(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	expect.NoError(t, err)
	rsaCA, err := pki.NewCA("old", rsaKey, time.Now())
	expect.NoError(t, err)
	next := testcert.NewCA(t, "new")
	roots := []pki.Root{pki.RootOfCA(rsaCA), pki.RootOfKey(next.Certificate.PublicKey)}

	for _, caKey := range []crypto.Signer{rsaKey, signerOf(next)} {
		sealingKey, offer := newOffer(t, caKey)
		sealed, err := Seal(offer, secret, roots...)
		expect.NoError(t, err)
		expect.Equal(t, "in the clear", bytes.Contains(sealed, secret), false)
		opened, err := Unseal(sealingKey, sealed)
		expect.NoError(t, err)
		expect.Equal(t, "unsealed", opened, secret)

		otherKey, _ := newOffer(t, caKey)
		altered := bytes.Clone(sealed)
		altered[len(altered)-1] ^= 1
		for _, wrong := range [][2][]byte{{otherKey, sealed}, {nil, sealed}, {sealingKey, altered}, {sealingKey, nil}} {
			_, err = Unseal(wrong[0], wrong[1])
			expect.Error(t, err)
		}
	}
}

func TestNothingIsSealedToAKeyThatTheCAHasNotSigned(t *testing.T) {
	old := testcert.NewCA(t, "old")
	roots := []pki.Root{pki.RootOfCA(old.Certificate), pki.RootOfCA(testcert.NewCA(t, "new").Certificate)}
	_, genuine := newOffer(t, signerOf(old))
	_, byAKubelet := newOffer(t, signerOf(old.Client(t, "system:node:w1")))
	for _, forged := range []*nodereport.SealingKey{
		byAKubelet, {Public: byAKubelet.Public, Signatures: genuine.Signatures}, {Public: genuine.Public}, {},
	} {
		_, err := Seal(forged, secret, roots...)
		expect.Error(t, err, "not signed by the key that is being replaced")
	}
	_, err := Seal(nil, secret, roots...)
	expect.Error(t, err, "no sealing key")
}
