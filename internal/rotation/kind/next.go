package kind

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file makes the credential that takes over, or reads one that the operator has made.

// Next is such a credential, with its private key.
type Next struct {
	pki.Root
	Key    crypto.Signer
	KeyPEM []byte
}

// NextAfter returns the given credential if it can follow the present one. With nil it makes a credential.
func (r *Run) NextAfter(present pki.Root, given *Next, now time.Time) (*Next, error) {
	if given != nil && given.SameKey(present) {
		return nil, fmt.Errorf("the key that was given is that of the present %s: give a new key", r.Kind.Title())
	} else if given != nil {
		return given, nil
	}
	key, keyPEM, err := pki.NewKeyLike(present.Public)
	if err != nil {
		return nil, err
	}
	next := &Next{Root: pki.RootOfKey(key.Public()), Key: key, KeyPEM: keyPEM}
	if r.Kind == nodestep.AccountKey {
		return next, nil
	}
	// A name of its own lets every client tell it from the old CA.
	name := string(r.Kind)
	if r.Kind.IsClusterCA() {
		name = "kubernetes"
	}
	ca, err := pki.NewCA(name+"-"+now.UTC().Format("20060102-150405"), key, now)
	if err != nil {
		return nil, err
	}
	next.Root = pki.RootOfCA(ca)
	return next, nil
}

// LoadKey reads a private key.
func LoadKey(keyFile string) (*Next, error) {
	content, err := files.Read(keyFile, files.MaxPEM)
	if err != nil {
		return nil, err
	}
	key, err := pki.ParseKey(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyFile, err)
	}
	// The key is encoded anew, since its file may hold more, such as a certificate.
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return &Next{Root: pki.RootOfKey(key.Public()), Key: key, KeyPEM: keyPEM}, err
}

// LoadCA reads a CA and its key, and fails if a cluster could not work with that CA.
func LoadCA(certificateFile, keyFile string) (*Next, error) {
	const shortestLife = 30 * 24 * time.Hour
	loaded, err := bundle.Load(certificateFile)
	if err != nil {
		return nil, err
	}
	next, err := LoadKey(keyFile)
	if err != nil {
		return nil, err
	}
	ca := loaded.Certificates[0]
	switch now := time.Now(); {
	case len(loaded.Certificates) > 1:
		err = errors.New("holds several certificates, and a control plane signs with exactly one: " +
			"give the signing CA alone")
	case !ca.IsCA || (ca.KeyUsage != 0 && ca.KeyUsage&x509.KeyUsageCertSign == 0):
		err = errors.New("may not sign certificates: give a CA")
	case now.Before(ca.NotBefore) || now.Add(shortestLife).After(ca.NotAfter):
		err = fmt.Errorf("is valid from %s to %s: give a CA that is valid now and for at least 30 days",
			ca.NotBefore.Format(time.RFC3339), ca.NotAfter.Format(time.RFC3339))
	case !pki.Matches(next.Key, ca):
		err = fmt.Errorf("is not the certificate of the key in %s: give the two that belong together", keyFile)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", certificateFile, err)
	}
	next.Root = pki.RootOfCA(ca)
	return next, nil
}
