package pki

import (
	"crypto/x509"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestEditsOfABundle(t *testing.T) {
	ca, other := testcert.NewCA(t, "ca"), testcert.NewCA(t, "ca").PEM
	key, err := ParseKey([]byte(ca.KeyPEM))
	expect.NoError(t, err)
	certificate, err := NewCA("ca", key, now)
	expect.NoError(t, err)
	renewed := string(Encode(certificate))

	for name, test := range map[string]struct {
		edit         func([]byte, *x509.Certificate) []byte
		bundle, want string
	}{
		"with, into nothing":              {With, "", ca.PEM},
		"with, after a cut line":          {With, other[:len(other)-1], other + ca.PEM},
		"with, beside one for its key":    {With, renewed, renewed + ca.PEM},
		"with, where it is":               {With, "# note\n" + ca.PEM, "# note\n" + ca.PEM},
		"first, from the end":             {WithFirst, other + ca.PEM, ca.PEM + other},
		"first, where it is missing":      {WithFirst, other, ca.PEM + other},
		"first, where it is":              {WithFirst, "# note\n" + ca.PEM + other, "# note\n" + ca.PEM + other},
		"without, all for its key":        {Without, renewed + other + ca.PEM + ca.PEM, other},
		"without, where only its name is": {Without, "# note\n" + other, "# note\n" + other},
	} {
		expect.Equal(t, name, string(test.edit([]byte(test.bundle), ca.Certificate)), test.want)
	}
}
