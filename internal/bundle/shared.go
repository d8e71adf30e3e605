package bundle

import (
	"crypto/sha256"
	"crypto/x509"
	"runtime"
	"sync"
	"weak"
)

// parsed lets bundles share their certificates, for as long as some bundle uses them. A parsed certificate takes
// several kilobytes, and the same certificate is in the source, in several namespaces, and in the previous bundle.
var parsed = struct {
	sync.Mutex
	byDigest map[Digest]weak.Pointer[x509.Certificate]
}{byDigest: map[Digest]weak.Pointer[x509.Certificate]{}}

// parseShared is x509.ParseCertificate with a result that must not be changed.
func parseShared(der []byte) (*x509.Certificate, error) {
	digest := Digest(sha256.Sum256(der))
	parsed.Lock()
	defer parsed.Unlock()
	if known := parsed.byDigest[digest].Value(); known != nil {
		return known, nil
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	parsed.byDigest[digest] = weak.Make(certificate)
	runtime.AddCleanup(certificate, forgetParsed, digest)
	return certificate, nil
}

func forgetParsed(digest Digest) {
	parsed.Lock()
	defer parsed.Unlock()
	if parsed.byDigest[digest].Value() == nil {
		delete(parsed.byDigest, digest)
	}
}
