// Package bundle checks and describes PEM bundles of CA certificates.
package bundle

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/files"
)

// Where Kubernetes expects the bundle in each namespace.
const (
	ConfigMapName = "kube-root-ca.crt"
	ConfigMapKey  = "ca.crt"
)

// Digest identifies a bundle's exact bytes.
type Digest [sha256.Size]byte

// DigestOf returns the SHA-256 of content.
func DigestOf(content string) Digest {
	// Hashing in pieces avoids copying the bundle, which is hashed once for each namespace.
	hash := sha256.New()
	var piece [4096]byte
	for content != "" {
		n := copy(piece[:], content)
		hash.Write(piece[:n])
		content = content[n:]
	}
	return Digest(hash.Sum(piece[:0]))
}

// String is the digest as sha256sum prints it.
func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// Bundle is content that is safe to hand to every pod.
type Bundle struct {
	PEM    string
	Digest Digest
	// Certificates are in the order of the content, without repeats.
	Certificates []*x509.Certificate
	// Skipped names the blocks that Go clients do not read, such as "X509 CRL at line 12".
	Skipped []string
}

// LogSkipped logs the blocks that Go clients do not read, if there are any.
func (b *Bundle) LogSkipped(logger klog.Logger) {
	const most = 10
	if len(b.Skipped) > 0 {
		logger.Info("The CA bundle has blocks that Go clients skip",
			"count", len(b.Skipped), "blocks", b.Skipped[:min(len(b.Skipped), most)])
	}
}

// Load reads a bundle from a file, waiting for a writer to finish.
func Load(path string) (*Bundle, error) {
	content, err := files.ReadSettled(path, files.MaxPEM)
	if err != nil {
		return nil, err
	}
	parsed, err := Parse(string(content))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

// HoldsCertificate reports whether a client would find anything to trust in
// content, whatever else is wrong with it.
func HoldsCertificate(content string) bool {
	for block, rest := pem.Decode([]byte(content)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := certificateIn(block); err == nil {
			return true
		}
	}
	return false
}
