package inventory

import (
	"context"
	"errors"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// File is one of Options.KubeconfigFiles.
type File struct {
	Path     string
	Clusters []FileCluster
	// Err is why the file, or a file that it refers to, could not be read.
	Err error
}

// FileCluster is what one context of a kubeconfig file trusts.
type FileCluster struct {
	Server string
	// Trusts is nil for the system's roots.
	Trusts *bundle.Bundle
	// Current is set for the current context, or for the only cluster. IsOwn is set if Trusts verifies this cluster.
	Current, IsOwn bool
}

func (inv *Inventory) readFiles(ctx context.Context) error {
	var errs []error
	for _, path := range inv.options.KubeconfigFiles {
		file := inv.readFile(ctx, path)
		inv.Files = append(inv.Files, file)
		errs = append(errs, file.Err)
	}
	return errors.Join(errs...)
}

func (inv *Inventory) readFile(ctx context.Context, path string) File {
	accesses, err := kubeconfig.FileAccesses(path)
	file := File{Path: path, Err: err}
	var held []*Credential
	for _, access := range accesses {
		found := inv.scanner.findingOf(access)
		credentials := inv.credentialsIn(ctx, found, holder{source: Files})
		held = append(held, credentials...)
		file.Clusters = append(file.Clusters, FileCluster{
			Server:  access.Server,
			Trusts:  found.trusts,
			Current: access.Current,
			IsOwn:   inv.trustsCluster(found, len(credentials) > 0),
		})
	}
	for _, credential := range distinct(held) {
		inv.add(Files, path, credential)
	}
	if err == nil && len(held) == 0 {
		inv.note(path, "it has no service-account token or client certificate that opens this cluster, "+
			"and a credential of any other kind, such as a plugin's, cannot be listed")
	}
	return file
}
