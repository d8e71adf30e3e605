package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var localImageLine = regexp.MustCompile(`(?m)^([ -]*image: )"?` + localName + `"?$`)

// publish pushes index, and writes a manifest that pins the image to its digest.
func (j job) publish(ctx context.Context, index v1.ImageIndex, digest v1.Hash, report io.Writer) error {
	// Strict, so that a short name never means a public registry by surprise.
	tag, err := name.NewTag(j.push, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("cannot push to %q (%w): "+
			"write it in full, as registry.example.com/team/credkeeper:v1", j.push, err)
	}
	manifest, err := os.ReadFile(j.manifest)
	if err != nil {
		return err
	}
	if !localImageLine.Match(manifest) {
		return fmt.Errorf("%s does not run %s, so there is nothing to pin: run make generate", j.manifest, localName)
	}
	err = remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return fmt.Errorf("pushing to %s: %w: check the name, and log in to the registry", tag, err)
	}
	pinned := tag.Digest(digest.String()).String()
	path := filepath.Join(j.out, "install.yaml")
	if err := os.WriteFile(path, localImageLine.ReplaceAll(manifest, []byte(`${1}"`+pinned+`"`)), 0o644); err != nil {
		return err
	}
	fmt.Fprintf(report, "pushed %s\n%s runs %s\n", tag, path, pinned)
	return nil
}
