package checkrotation

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/keyutil"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// credentials are the flags that say what is being rotated.
type credentials struct {
	newCAFile, oldCAFile   string
	newKeyFile, oldKeyFile string
	switchedAt             string
}

func (c *credentials) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.newCAFile, "new-ca", "",
		"The PEM file of the new CA alone. Either this or --new-service-account-key is required.")
	flags.StringVar(&c.oldCAFile, "old-ca", "",
		"The PEM file of the old CA. With it, --before=finish objects only to that CA, "+
			"and without it to every CA but the new one.")
	flags.StringVar(&c.newKeyFile, "new-service-account-key", "",
		"The PEM file of the new service-account key alone. The public key is enough.")
	flags.StringVar(&c.oldKeyFile, "old-service-account-key", "",
		"The PEM file of the old key. Without it, every key but the new one counts as old.")
	flags.StringVar(&c.switchedAt, "switched-at", "",
		"When the last API server began to sign with the new key, such as 2030-01-31T12:00:00Z. "+
			"Defaults to the last start of any API server.")
}

// load puts the kind and its credentials into a question, and names all that is wrong with the flags.
func (c *credentials) load(question *check.Question) error {
	question.Kind = nodestep.ClusterCA
	switch {
	case c.newKeyFile != "" && c.newCAFile+c.oldCAFile != "":
		return errors.New("--new-service-account-key: one run checks one rotation: leave out --new-ca and --old-ca")
	case c.newKeyFile != "":
		question.Kind = nodestep.AccountKey
		return c.loadKeys(question)
	case c.oldKeyFile+c.switchedAt != "":
		return errors.New("--old-service-account-key and --switched-at: they need --new-service-account-key")
	}
	return c.loadCAs(question)
}

func (c *credentials) loadCAs(question *check.Question) error {
	var errs []error
	load := func(flag, path string) *bundle.Bundle {
		loaded, err := bundle.Load(path)
		if err != nil {
			errs = append(errs, fmt.Errorf("--%s: %w", flag, err))
		}
		return loaded
	}
	if c.newCAFile == "" {
		errs = append(errs, errors.New("--new-ca: name the new CA's PEM file, or pass --new-service-account-key"))
	} else {
		question.NewCA = load("new-ca", c.newCAFile)
	}
	if c.oldCAFile != "" {
		question.OldCA = load("old-ca", c.oldCAFile)
	}
	if question.NewCA != nil && question.OldCA != nil && question.NewCA.Contains(question.OldCA) {
		errs = append(errs, errors.New("--new-ca: it holds the old CA too: name a file with the new one alone"))
	}
	return errors.Join(errs...)
}

func (c *credentials) loadKeys(question *check.Question) error {
	var newErr, oldErr, timeErr error
	question.NewKey, newErr = loadKeyID("new-service-account-key", c.newKeyFile)
	if c.oldKeyFile != "" {
		question.OldKey, oldErr = loadKeyID("old-service-account-key", c.oldKeyFile)
	}
	if newErr == nil && question.NewKey == question.OldKey {
		oldErr = errors.New("--old-service-account-key: it has the new key: name the key that is being replaced")
	}
	if c.switchedAt != "" {
		if question.SwitchedAt, timeErr = time.Parse(time.RFC3339, c.switchedAt); timeErr != nil {
			timeErr = errors.New("--switched-at: write it with its zone, such as 2030-01-31T12:00:00Z")
		}
	}
	return errors.Join(newErr, oldErr, timeErr)
}

// loadKeyID reads a file of the kind that the API server verifies or signs with. No error quotes the content.
func loadKeyID(flag, path string) (string, error) {
	content, err := files.Read(path, files.MaxPEM)
	if err != nil {
		return "", fmt.Errorf("--%s: %w", flag, err)
	}
	keys, _ := keyutil.ParsePublicKeysPEM(content)
	if private, err := pki.ParseKey(content); err == nil {
		keys = append(keys, private.Public())
	}
	ids := sets.New[string]()
	for _, key := range keys {
		ids.Insert(pki.RootOfKey(key).KeyID())
	}
	if ids.Len() != 1 {
		return "", fmt.Errorf("--%s: %s holds %d unencrypted RSA or ECDSA keys in PEM: name a file with exactly one",
			flag, path, ids.Len())
	}
	return ids.UnsortedList()[0], nil
}
