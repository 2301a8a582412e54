package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const programName = "csi-medic"

// newIndex returns one image for all the programs' architectures.
func newIndex(version string, programs []string) (v1.ImageIndex, error) {
	var images []mutate.IndexAddendum
	for _, path := range programs {
		image, err := newImage(version, path)
		if err != nil {
			return nil, err
		}
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		platform := config.Platform()
		if slices.ContainsFunc(images, func(other mutate.IndexAddendum) bool { return other.Platform.Equals(*platform) }) {
			return nil, fmt.Errorf("packing %s: it is the second program for %s", path, platform)
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return mutate.AppendManifests(empty.Index, images...), nil
}

// newImage returns an image that holds the program and nothing else.
func newImage(version, path string) (v1.Image, error) {
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	arch, err := architecture(program)
	if err != nil {
		return nil, fmt.Errorf("packing %s: %w", path, err)
	}
	layer, err := newLayer(program)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + programName},
			Env:        []string{"PATH=/"}, // for "kubectl exec POD -- csi-medic status"
			Labels:     map[string]string{"org.opencontainers.image.version": version, "org.opencontainers.image.licenses": license},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// newLayer does not use crane.Layer, which cannot make a file executable.
func newLayer(program []byte) (v1.Layer, error) {
	var files bytes.Buffer
	writer := tar.NewWriter(&files)
	if err := writer.WriteHeader(&tar.Header{Name: programName, Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	if _, err := writer.Write(program); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

func architecture(program []byte) (string, error) {
	header, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return "", fmt.Errorf("it is not a Linux program: %w", err)
	}
	if slices.ContainsFunc(header.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", errors.New("it needs a dynamic loader, which the image lacks; build it with CGO_ENABLED=0")
	}
	switch header.Machine {
	case elf.EM_X86_64:
		return "amd64", nil
	case elf.EM_AARCH64:
		return "arm64", nil
	default:
		return "", fmt.Errorf("it is for %v; build it for amd64 or arm64", header.Machine)
	}
}
