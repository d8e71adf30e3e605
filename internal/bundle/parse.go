package bundle

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/files"
)

const beginMarker = "-----BEGIN"

var (
	// privateKeyMarker finds a key's first or last line. It needs capitals or dashes, so a sentence does not match.
	privateKeyMarker = regexp.MustCompile(
		`(\b(BEGIN|END)[A-Z0-9 ]* PRIVATE KEY)|(?i:--(BEGIN|END)[A-Z0-9 ]* PRIVATE KEY)`)
	// anyMarker finds the start and the type of a block, even of a block that was commented out.
	anyMarker = regexp.MustCompile(`-----BEGIN ([\w .]{1,64})-----`)
	// strayMarker finds what is left of a block: a marker at the start of a line, even with its dashes mangled.
	// A marker in a sentence or a comment is only text.
	strayMarker = regexp.MustCompile(`(?m)^[^\pL\pN#;/\n]*(-----(BEGIN|END)|(BEGIN|END) CERTIFICATE[^\pL\n]*$)`)
)

// publicTypes are the blocks that Go clients skip, and that hold no secret.
var publicTypes = []string{
	"CERTIFICATE", // It is skipped if it has headers.
	"TRUSTED CERTIFICATE", "X509 CERTIFICATE", "ATTRIBUTE CERTIFICATE", "X509 CRL", "PKCS7",
	"CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST", "PUBLIC KEY", "RSA PUBLIC KEY", "DH PARAMETERS", "EC PARAMETERS",
}

// Parse reads a PEM bundle. It accepts what kube-controller-manager accepts, except for content that may hold a secret
// or has lost a certificate. Its errors quote nothing of the content but a certificate's subject.
func Parse(content string) (*Bundle, error) {
	if err := checkText(content); err != nil {
		return nil, err
	}
	parsed := &Bundle{PEM: content, Digest: DigestOf(content)}
	seen := map[string]bool{}
	for rest, line := []byte(content), 1; ; {
		block, after := pem.Decode(rest)
		// between is the text that pem.Decode has passed over: all before the block, or all the rest at the end.
		between := rest
		if block != nil {
			between = rest[:bytes.LastIndex(rest[:len(rest)-len(after)], []byte(beginMarker))]
		}
		lineAt := func(offset int) int { return line + bytes.Count(rest[:offset], []byte("\n")) }
		if at := brokenBlock(between); at >= 0 {
			return nil, fmt.Errorf(
				"the PEM block at line %d is cut, indented or corrupt: copy the certificate again, whole", lineAt(at))
		}
		for _, at := range anyMarker.FindAllSubmatchIndex(between, -1) {
			if !slices.Contains(publicTypes, string(between[at[2]:at[3]])) {
				return nil, fmt.Errorf("the PEM block at line %d %w", lineAt(at[0]), errUnknownBlock)
			}
		}
		if block == nil {
			break
		}
		certificate, err := certificateIn(block)
		switch {
		case errors.Is(err, errSkipped):
			parsed.Skipped = append(parsed.Skipped, fmt.Sprintf("%s at line %d", block.Type, lineAt(len(between))))
		case err != nil:
			return nil, fmt.Errorf("the PEM block at line %d %w", lineAt(len(between)), err)
		case !seen[string(certificate.Raw)]:
			seen[string(certificate.Raw)] = true
			parsed.Certificates = append(parsed.Certificates, certificate)
		}
		rest, line = after, lineAt(len(rest)-len(after))
	}
	switch {
	case len(parsed.Certificates) > 0:
		return parsed, nil
	case len(parsed.Skipped) > 0:
		return nil, fmt.Errorf("it holds no certificate that Go clients read, and they skip the %s: "+
			"add a plain CERTIFICATE", parsed.Skipped[0])
	}
	return nil, errors.New("it holds no certificate: it needs at least one PEM block of type CERTIFICATE")
}

// checkText refuses content that is too large, holds a private key, or is not plain text.
func checkText(content string) error {
	// Every private key in DER has this version field. One final NUL is only the end of a C string.
	const derVersion = "\x02\x01"
	// The dashes of a PEM block decode to these letters if the block was appended to a file in UTF-16.
	const dashesAsUTF16 = "\u2D2D\u2D2D"
	switch {
	case len(content) > files.MaxPEM:
		return errors.New("it is larger than the 1 MiB that a ConfigMap can hold: remove certificates")
	case privateKeyMarker.MatchString(content):
		return errors.New("it holds a private key: keep only the CERTIFICATE blocks")
	case strings.HasPrefix(content, "\x30\x82") || strings.HasPrefix(content, "\x30\x81"):
		return errors.New("it is DER, not PEM: convert it with `openssl x509 -inform der`")
	case strings.Contains(strings.TrimSuffix(content, "\x00"), "\x00") || strings.Contains(content, derVersion):
		return errors.New("it holds binary data, such as UTF-16 or DER, which could hide a key or a certificate: " +
			"save all of it as PEM in UTF-8")
	case strings.Contains(content, dashesAsUTF16):
		return errors.New("it begins in UTF-16 and goes on in another encoding, " +
			"which could hide a key or a certificate: save all of it as PEM in UTF-8")
	case strings.Contains(content, "\r") && !strings.Contains(content, "\n"):
		return errors.New("its lines end in CR alone, which clients cannot read: save it with LF or CRLF")
	}
	return nil
}

// brokenBlock returns the offset of a block's remains in text, or -1.
func brokenBlock(text []byte) int {
	if at := strayMarker.FindIndex(text); at != nil {
		return at[0]
	}
	// A write may have stopped within the first line of the next block.
	text = bytes.TrimSuffix(text, []byte{0})
	lastLine := bytes.LastIndexByte(text, '\n') + 1
	if lastLine < len(text) && strings.HasPrefix(beginMarker, string(text[lastLine:])) {
		return lastLine
	}
	return -1
}

var (
	errSkipped      = errors.New("is skipped by Go clients")
	errUnknownBlock = errors.New("is no certificate, and may hold a secret: remove it")
)

// certificateIn parses a block as a certificate. Its error completes a sentence about the block.
func certificateIn(block *pem.Block) (*x509.Certificate, error) {
	if block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
		if !slices.Contains(publicTypes, block.Type) || isPrivateKey(block.Bytes) {
			return nil, errUnknownBlock
		}
		return nil, errSkipped
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err == nil {
		return certificate, nil
	}
	subject, serial, isCertificate := outline(block.Bytes)
	switch {
	case !isCertificate:
		return nil, errors.New("is corrupt, not an X.509 certificate: copy the certificate again, whole")
	case serial.Sign() < 0:
		return nil, fmt.Errorf("is the certificate %.200q, whose serial number is negative, "+
			"so clients built with Go 1.23 or later refuse the whole bundle: reissue or remove it", subject)
	}
	return nil, fmt.Errorf("is the certificate %.200q, for which Go clients refuse the whole bundle (%w): "+
		"reissue or remove it", subject, err)
}

// outline reads the subject and serial number of a certificate that crypto/x509 refuses, to name it in an error.
func outline(der []byte) (subject string, serial *big.Int, ok bool) {
	var certificate struct {
		Signed struct {
			Version                     int `asn1:"optional,explicit,tag:0"`
			Serial                      *big.Int
			Algorithm, Issuer, Validity asn1.RawValue
			Subject                     pkix.RDNSequence
		}
	}
	_, err := asn1.Unmarshal(der, &certificate)
	return certificate.Signed.Subject.String(), certificate.Signed.Serial, err == nil
}

func isPrivateKey(der []byte) bool {
	_, notPKCS8 := x509.ParsePKCS8PrivateKey(der)
	_, notPKCS1 := x509.ParsePKCS1PrivateKey(der)
	_, notEC := x509.ParseECPrivateKey(der)
	return notPKCS8 == nil || notPKCS1 == nil || notEC == nil
}
