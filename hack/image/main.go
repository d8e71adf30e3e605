// Command image wraps Linux binaries of credkeeper in container images, with
// neither a container engine nor a base image. `make image` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// localName is the image that the chart runs by default.
const localName = "credkeeper:dev"

// job is one run of the command.
type job struct {
	binaries []string
	out      string
	// push is empty unless the images go to a registry.
	push, manifest string
}

func main() {
	var j job
	flag.StringVar(&j.out, "out", "dist", "the directory to write to")
	flag.StringVar(&j.push, "push", "", "the registry/repository:tag to push to")
	flag.StringVar(&j.manifest, "manifest", "deploy/install.yaml", "the manifest to pin to what was pushed")
	flag.Parse()
	j.binaries = flag.Args()
	if err := j.run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func (j job) run(ctx context.Context, report io.Writer) error {
	if len(j.binaries) == 0 {
		return errors.New("there is nothing to build: name one binary for each architecture")
	}
	if err := os.MkdirAll(j.out, 0o755); err != nil {
		return err
	}
	var index v1.ImageIndex = empty.Index
	for _, binary := range j.binaries {
		image, platform, err := build(binary)
		if err != nil {
			return err
		}
		// One archive for each architecture, since Docker's classic store keeps only one under each name.
		archive := filepath.Join(j.out, "credkeeper-"+platform.Architecture+".tar")
		if err := tarball.WriteToFile(archive, name.MustParseReference(localName), image); err != nil {
			return err
		}
		id, err := image.ConfigName()
		if err != nil {
			return err
		}
		fmt.Fprintf(report, "%s holds %s for %s, with the image ID %s\n", archive, localName, platform, id)
		addendum := mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}}
		index = mutate.AppendManifests(index, addendum)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	fmt.Fprintln(report, "An archive has no digest: `ctr images import` makes up one of its own. "+
		"Only a pushed image has this")
	fmt.Fprintln(report, "digest:", digest)
	if j.push == "" {
		return nil
	}
	return j.publish(ctx, index, digest, report)
}
