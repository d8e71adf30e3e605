package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// epoch stands in for every time, so that a digest depends on content alone.
var epoch = time.Unix(0, 0).UTC()

var architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}

// entry is a file, or a directory if its path ends in a slash.
type entry struct {
	path    string
	mode    int64
	content []byte
}

// build returns the image of the binary at path, and the platform that it runs on.
func build(path string) (v1.Image, v1.Platform, error) {
	binary, err := os.ReadFile(path)
	if err != nil {
		return nil, v1.Platform{}, err
	}
	platform, err := platformOf(binary)
	if err != nil {
		return nil, v1.Platform{}, fmt.Errorf("%s %w", path, err)
	}
	image, err := assemble(binary, platform)
	return image, platform, err
}

func platformOf(binary []byte) (v1.Platform, error) {
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return v1.Platform{}, fmt.Errorf("is not a Linux binary (%w): build it with GOOS=linux", err)
	}
	architecture, known := architectures[file.Machine]
	if !known {
		return v1.Platform{}, fmt.Errorf("is for %v: build it with GOARCH=amd64 or arm64", file.Machine)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return v1.Platform{}, fmt.Errorf(
			"needs a dynamic linker for %s, and the image has none: build it with CGO_ENABLED=0", architecture)
	}
	return v1.Platform{OS: "linux", Architecture: architecture}, nil
}

func assemble(binary []byte, platform v1.Platform) (v1.Image, error) {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		Created:      v1.Time{Time: epoch},
		RootFS:       v1.RootFS{Type: "layers"},
		// A number, because the kubelet cannot check runAsNonRoot against a name.
		Config: v1.Config{Entrypoint: []string{"/credkeeper"}, User: "65532:65532", WorkingDir: "/"},
	})
	if err != nil {
		return nil, err
	}
	roots, err := layer(
		entry{path: "etc/", mode: 0o755},
		entry{path: "etc/ssl/", mode: 0o755},
		entry{path: "etc/ssl/certs/", mode: 0o755},
		entry{path: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: publicRoots()},
	)
	if err != nil {
		return nil, err
	}
	program, err := layer(entry{path: "credkeeper", mode: 0o755, content: binary})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, roots, program)
}

// publicRoots is Mozilla's list, as pinned in go.mod.
func publicRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		// PEM cannot carry a limit on trust, so a root that has one is left out.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

func layer(entries ...entry) (v1.Layer, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{
			Typeflag: tar.TypeReg, Name: e.path, Mode: e.mode, Size: int64(len(e.content)), ModTime: epoch,
		}
		if strings.HasSuffix(e.path, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
