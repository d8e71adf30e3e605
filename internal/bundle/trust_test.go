package bundle

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestReadFindsWhatClientsTrust(t *testing.T) {
	a, b := testcert.NewCA(t, "a"), testcert.NewCA(t, "b")
	const crl = "-----BEGIN X509 CRL-----\nAAAA\n-----END X509 CRL-----\n"
	for name, tc := range map[string]struct{ content, published string }{
		"valid":       {"# note\n" + a.PEM, "# note\n" + a.PEM},
		"with a CRL":  {a.PEM + crl, a.PEM + crl},
		"with a key":  {a.PEM + a.KeyPEM + b.PEM, a.PEM + b.PEM},
		"cut":         {a.PEM + b.PEM[:200], a.PEM},
		"with a blob": {a.PEM + "-----BEGIN SECRET-----\nAAAA\n-----END SECRET-----\n", a.PEM},
	} {
		read := Read(tc.content)
		expect.Equal(t, name, read.PEM, tc.published)
		expect.Equal(t, name+", digest", read.Digest, DigestOf(tc.published))
		expect.Equal(t, name+", first certificate", read.Certificates[0].Equal(a.Certificate), true)
	}
	expect.Equal(t, "with no certificate", Read(crl+a.KeyPEM) == nil, true)
}

func TestOnlyARootIsTrustedByAllClients(t *testing.T) {
	root := testcert.NewCA(t, "root")
	// This one has its issuer's name, as a cross-signed CA may.
	intermediate := root.Intermediate(t, "root")
	leaf := intermediate.Server(t)
	for content, want := range map[string]Trust{
		root.PEM: Trusted, intermediate.PEM + root.PEM: Trusted, intermediate.PEM: GoOnly, leaf.PEM: GoOnly, testcert.NewCA(t, "root").PEM: Untrusted,
	} {
		expect.Equal(t, "trust", Read(content).Trust([]*x509.Certificate{leaf.Certificate, intermediate.Certificate}, time.Now()), want)
	}
}
