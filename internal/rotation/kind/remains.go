package kind

import (
	"context"
	"slices"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// Remains returns what the inventory finds of some root credentials that have been replaced: the CAs themselves, and
// all that the keys have signed. It leaves out the CSRs, which hold no key and which Kubernetes deletes by itself.
func Remains(
	ctx context.Context, clients inventory.Clients, kubeconfigFiles []string, replaced []pki.Root,
) ([]*inventory.Credential, error) {
	options := inventory.Options{KubeconfigFiles: kubeconfigFiles, SkipTrustStores: true}
	for _, root := range replaced {
		if root.Certificate != nil {
			options.CAs = append(options.CAs, root.Certificate)
		} else {
			options.KeyIDs = append(options.KeyIDs, root.KeyID())
		}
	}
	found := inventory.New(clients, options)
	err := found.Read(ctx,
		inventory.CAs, inventory.APIServers, inventory.Secrets, inventory.ConfigMaps, inventory.Nodes, inventory.Files)
	remains := slices.DeleteFunc(found.List(), func(credential *inventory.Credential) bool {
		return !slices.ContainsFunc(replaced, func(root pki.Root) bool { return isOf(root, credential) })
	})
	inventory.Sort(remains)
	return remains, err
}

func isOf(root pki.Root, credential *inventory.Credential) bool {
	certificate := credential.Certificate
	switch {
	case certificate == nil || root.Certificate == nil:
		return credential.Signer == root.KeyID()
	case certificate.Usage == certfacts.CA:
		return certificate.Key == root.Hash()
	case len(certificate.SignedBy) == 0:
		// A node that has dropped a CA cannot verify its signature any more, which leaves the issuer's name.
		return certificate.Issuer == root.Certificate.Subject.String()
	}
	return certificate.SignedBy[0] == root.Hash()
}
