package main

import (
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func writeArchive(file, imageName, version, program string) error {
	tag, err := name.NewTag(imageName)
	if err != nil {
		return err
	}
	image, err := newImage(version, program)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(file, tag, image)
}

// writeLayout nests the index in the layout's own, so that tools see one image, with the digest that push gives it.
func writeLayout(dir, version string, programs []string) error {
	index, err := newIndex(version, programs)
	if err != nil {
		return err
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": version}))
}
