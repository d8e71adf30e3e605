package clusterca

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// NewCA is a CA and its key in PEM.
type NewCA struct {
	pki.Authority
	keyPEM []byte
}

// LoadNewCA reads a CA that the operator has made, and fails if a cluster could not work with that CA.
func LoadNewCA(certificateFile, keyFile string) (*NewCA, error) {
	const shortestLife = 30 * 24 * time.Hour
	loaded, err := bundle.Load(certificateFile)
	if err != nil {
		return nil, err
	}
	content, err := files.Read(keyFile, files.MaxPEM)
	if err != nil {
		return nil, err
	}
	key, err := pki.ParseKey(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyFile, err)
	}
	ca := loaded.Certificates[0]
	switch now := time.Now(); {
	case len(loaded.Certificates) > 1:
		err = errors.New("holds several certificates, and kube-controller-manager signs with exactly one: " +
			"give the signing CA alone")
	case !ca.IsCA || (ca.KeyUsage != 0 && ca.KeyUsage&x509.KeyUsageCertSign == 0):
		err = errors.New("may not sign certificates: give a CA")
	case now.Before(ca.NotBefore) || now.Add(shortestLife).After(ca.NotAfter):
		err = fmt.Errorf("is valid from %s to %s: give a CA that is valid now and for at least 30 days",
			ca.NotBefore.Format(time.RFC3339), ca.NotAfter.Format(time.RFC3339))
	case !pki.Matches(key, ca):
		err = fmt.Errorf("is not the certificate of the key in %s: give the two that belong together", keyFile)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", certificateFile, err)
	}
	// The key is encoded anew, since its file may hold more, such as the certificate.
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return &NewCA{Authority: pki.Authority{Certificate: ca, Key: key}, keyPEM: keyPEM}, err
}
