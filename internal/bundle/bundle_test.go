package bundle

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestLoadKeepsOrdinaryFilesByteForByte(t *testing.T) {
	a, b := testcert.NewCA(t, "a").PEM, testcert.NewCA(t, "b").PEM
	for name, content := range map[string]string{
		"plain":                      a + b,
		"CRLF":                       strings.ReplaceAll(a+b, "\n", "\r\n"),
		"no final newline":           strings.TrimSpace(a + b),
		"text between":               "# Főtanúsítvány\n" + a + "\n----------\nsubject=CN = b\n" + b + "the end\n",
		"repeated":                   a + b + a,
		"markers in prose":           "# Paste each CA from BEGIN CERTIFICATE to END CERTIFICATE\nBEGIN CERTIFICATE starts one.\n" + a + b,
		"whole markers in a comment": "# From -----BEGIN CERTIFICATE----- to -----END CERTIFICATE-----\n" + a + b,
		"commented out":              a + "# " + strings.ReplaceAll(testcert.NewCA(t, "c").PEM, "\n", "\n# ") + "\n" + b,
		"Latin-1":                    "Bag Attributes\n    friendlyName: caf\xe9\n" + a + b,
		"a sentence about keys":      "# Never append the private key, or send the private key.\n" + a + b,
		"a final NUL":                a + b + "\x00",
		"other public blocks":        a + strings.ReplaceAll(a, "CERTIFICATE", "X509 CRL") + strings.ReplaceAll(a, "CERTIFICATE", "TRUSTED CERTIFICATE") + b,
	} {
		t.Run(name, func(t *testing.T) {
			for _, mark := range []string{"", "\uFEFF"} {
				loaded, err := Load(testcert.File(t, mark+content))
				expect.NoError(t, err)
				expect.Equal(t, "content", loaded.PEM, content)
				expect.Equal(t, "certificates", len(loaded.Certificates), 2)
				expect.Equal(t, "digest", loaded.Digest, sha256.Sum256([]byte(content)))
			}
		})
	}
}

func TestLoadDecodesUTF16(t *testing.T) {
	content := "# Főtanúsítvány\n" + testcert.NewCA(t, "a").PEM
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		loaded, err := Load(testcert.File(t, testcert.UTF16(order, content)))
		expect.NoError(t, err)
		expect.Equal(t, "content", loaded.PEM, strings.ReplaceAll(content, "\n", "\r\n"))
	}
}

func TestLoadRefuses(t *testing.T) {
	ca := testcert.NewCA(t, "a")
	lines := strings.SplitAfter(ca.PEM, "\n")
	keyLine := strings.Split(ca.KeyPEM, "\n")[1]
	marked := testcert.UTF16(binary.LittleEndian, ca.PEM)
	wide := strings.Join(strings.Split(ca.PEM, ""), "\x00")
	for name, tc := range map[string]struct{ content, cause string }{
		"empty":                      {"", "no certificate"},
		"text":                       {"hello\n", "no certificate"},
		"cut at the end":             {ca.PEM + ca.PEM[:200], fmt.Sprintf("line %d is cut", len(lines))},
		"cut in the marker":          {ca.PEM + "-----BE", "is cut"},
		"cut at the start":           {ca.PEM[200:] + ca.PEM, "is cut"},
		"cut in the middle":          {ca.PEM[:200] + "\n" + ca.PEM, "line 1 is cut"},
		"joined on one line":         {strings.TrimSpace(ca.PEM) + ca.PEM, "is cut"},
		"indented":                   {ca.PEM + "  " + strings.Join(lines, "  "), "indented"},
		"a line missing":             {strings.Replace(ca.PEM, lines[2], "", 1), "corrupt"},
		"private key":                {ca.PEM + ca.KeyPEM, "private key"},
		"commented key":              {ca.PEM + "# " + strings.ReplaceAll(ca.KeyPEM, "\n", "\n# "), "private key"},
		"key as certificate":         {strings.ReplaceAll(ca.KeyPEM, "PRIVATE KEY", "CERTIFICATE"), "corrupt"},
		"another block":              {strings.ReplaceAll(ca.PEM, "CERTIFICATE", "X509 CRL"), "no certificate that Go clients read"},
		"key under another label":    {ca.PEM + strings.ReplaceAll(ca.KeyPEM, "PRIVATE KEY", "X509 CRL"), "may hold a secret"},
		"unknown block":              {ca.PEM + strings.ReplaceAll(ca.PEM, "CERTIFICATE", "PKCS12"), "may hold a secret"},
		"a zeroed tail":              {ca.PEM + strings.Repeat("\x00", 600), "binary"},
		"unknown block in a comment": {ca.PEM + "# -----BEGIN OpenVPN Static key V1-----\n", "may hold a secret"},
		"DER key appended":           {ca.PEM + "\x30\x77\x02\x01\x01\x04\x20", "binary"},
		"UTF-16 appended":            {ca.PEM + wide, "UTF-16"},
		"typographic dashes":         {ca.PEM + strings.ReplaceAll(ca.PEM, "-----", "\u2014\u2013"), "is cut"},
		"negative serial":            {ca.PEM + withNegativeSerial(t, ca), `"CN=a", whose serial number is negative`},
		"DER":                        {string(ca.Certificate.Raw), "DER"},
		"a key appended to UTF-16":   {marked + ca.KeyPEM, "another encoding"},
		"a CA appended to UTF-16":    {marked + "\n" + ca.PEM, "another encoding"},
		"a key in UTF-16":            {testcert.UTF16(binary.LittleEndian, ca.PEM+ca.KeyPEM), "private key"},
		"UTF-16 with no mark":        {wide, "UTF-16"},
		"CR alone":                   {strings.ReplaceAll(ca.PEM, "\n", "\r"), "CR alone"},
		"too large":                  {strings.Repeat(ca.PEM, 3000), "larger than"},
	} {
		t.Run(name, func(t *testing.T) {
			path := testcert.File(t, tc.content)
			_, err := Load(path)
			expect.Error(t, err, path, tc.cause)
			expect.Equal(t, "key quoted", strings.Contains(err.Error(), keyLine), false)
		})
	}
}

// withNegativeSerial sets the sign bit in the DER, since Go would not issue such a certificate.
func withNegativeSerial(t *testing.T, ca *testcert.Pair) string {
	t.Helper()
	der, serial := bytes.Clone(ca.Certificate.Raw), ca.Certificate.SerialNumber.Bytes()
	at := bytes.Index(der, serial)
	if der[at-1] == 0 {
		at--
	}
	der[at] = 0x80
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestSkippedBlocksAreNamed(t *testing.T) {
	ca := testcert.NewCA(t, "a").PEM
	parsed, err := Parse("# note\n" + strings.ReplaceAll(ca, "CERTIFICATE", "X509 CRL") + ca)
	expect.NoError(t, err)
	expect.Equal(t, "skipped", parsed.Skipped, []string{"X509 CRL at line 2"})
}

func TestCompare(t *testing.T) {
	a, b := testcert.NewCA(t, "a"), testcert.NewCA(t, "b")
	parse := func(content string) *Bundle {
		parsed, err := Parse(content)
		expect.NoError(t, err)
		return parsed
	}
	expect.Equal(t, "reordered", parse(a.PEM+b.PEM).SetDigest() == parse(b.PEM+"\n"+a.PEM+b.PEM).SetDigest(), true)
	expect.Equal(t, "subset", parse(a.PEM).SetDigest() == parse(a.PEM+b.PEM).SetDigest(), false)
	expect.Equal(t, "other", parse(a.PEM).SetDigest() == parse(b.PEM).SetDigest(), false)

	chain := []*x509.Certificate{b.Server(t).Certificate, b.Certificate}
	expect.Equal(t, "verified by its CA", parse(a.PEM+b.PEM).Trust(chain, time.Now()), Trusted)
	expect.Equal(t, "verified by another", parse(a.PEM).Trust(chain, time.Now()), Untrusted)
}
