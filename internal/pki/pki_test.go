package pki

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newAuthority(t *testing.T) Authority {
	key, _, err := NewKeyLike(&ecdsa.PublicKey{Curve: elliptic.P256()})
	expect.NoError(t, err)
	ca, err := NewCA("next", key, now)
	expect.NoError(t, err)
	return Authority{Certificate: ca, Key: key}
}

func reissue(t *testing.T, a Authority, earlier *x509.Certificate) *x509.Certificate {
	certificate, key, err := a.Reissue(earlier, now)
	expect.NoError(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	expect.NoError(t, err)
	return pair.Leaf
}

func TestNewKeyIsOfTheSameKind(t *testing.T) {
	model, err := rsa.GenerateKey(rand.Reader, 1024)
	expect.NoError(t, err)
	_, encoded, err := NewKeyLike(model.Public())
	expect.NoError(t, err)
	parsed, err := ParseKey(encoded)
	expect.NoError(t, err)
	expect.Equal(t, "bits", parsed.(*rsa.PrivateKey).N.BitLen(), 1024)

	key, _, err := NewKeyLike(&ecdsa.PublicKey{Curve: elliptic.P384()})
	expect.NoError(t, err)
	expect.Equal(t, "curve", key.(*ecdsa.PrivateKey).Params().Name, "P-384")

	_, _, err = NewKeyLike(ed25519.PublicKey{})
	expect.Error(t, err, "neither RSA nor ECDSA")
}

func TestParseKeyRefusesWithoutQuoting(t *testing.T) {
	ca := testcert.NewCA(t, "ca")
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	der, _ := x509.MarshalPKCS8PrivateKey(edwards)
	for _, content := range []string{
		"", ca.PEM, ca.KeyPEM[:100], strings.ReplaceAll(ca.KeyPEM, "PRIVATE", "ENCRYPTED PRIVATE"),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	} {
		_, err := ParseKey([]byte(content))
		expect.Equal(t, "error", fmt.Sprint(err), "it holds no unencrypted RSA or ECDSA private key in PEM")
	}
	key, err := ParseKey([]byte(ca.PEM + ca.KeyPEM))
	expect.NoError(t, err)
	expect.Equal(t, "matches its own", Matches(key, ca.Certificate), true)
	expect.Equal(t, "matches another", Matches(key, testcert.NewCA(t, "ca").Certificate), false)
}

func TestReissueKeepsNamesAndUses(t *testing.T) {
	authority := newAuthority(t)
	earlier := &x509.Certificate{
		Subject:        pkix.Name{CommonName: "server", Organization: []string{"a", "b"}},
		PublicKey:      testcert.NewCA(t, "any").Certificate.PublicKey,
		DNSNames:       []string{"kubernetes"},
		IPAddresses:    []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		URIs:           []*url.URL{{Scheme: "spiffe", Host: "cluster"}},
		EmailAddresses: []string{"a@example.com"},
		KeyUsage:       x509.KeyUsageDigitalSignature,
		ExtKeyUsage:    []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	describe := func(c *x509.Certificate) string {
		return fmt.Sprint(c.Subject, c.DNSNames, c.IPAddresses, c.URIs, c.EmailAddresses, c.KeyUsage, c.ExtKeyUsage, c.IsCA)
	}
	issued := reissue(t, authority, earlier)
	expect.Equal(t, "names and uses", describe(issued), describe(earlier))
	expect.Equal(t, "has the earlier key", issued.PublicKey.(*ecdsa.PublicKey).Equal(earlier.PublicKey), false)

	roots := x509.NewCertPool()
	roots.AddCert(authority.Certificate)
	_, err := issued.Verify(x509.VerifyOptions{Roots: roots, DNSName: "kubernetes", CurrentTime: now.Add(-time.Minute)})
	expect.NoError(t, err)
	expect.Equal(t, "names its CA's key", len(issued.AuthorityKeyId) > 0, true)
}

func TestReissueLastsAYearOrAsLongAsBeforeButNotBeyondItsCA(t *testing.T) {
	authority := newAuthority(t)
	for before, want := range map[time.Time]time.Time{
		now.AddDate(-1, 0, 0): now.AddDate(1, 0, 0),
		now.AddDate(5, 0, 0):  now.AddDate(5, 0, 0),
		now.AddDate(50, 0, 0): authority.Certificate.NotAfter,
	} {
		earlier := &x509.Certificate{PublicKey: authority.Key.Public(), NotAfter: before}
		expect.Equal(t, "expiry", reissue(t, authority, earlier).NotAfter, want)
	}
}
