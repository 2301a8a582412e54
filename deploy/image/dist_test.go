package main

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const makeDist = "make dist VERSION=v1.2.3"

func TestDist(t *testing.T) {
	built := newTree(t)
	built.must(makeDist)
	for name, test := range map[string]func(tree){
		"TwoBuildsAreTheSame":           twoBuildsAreTheSame,
		"ChecksumsCoverTheRelease":      checksumsCoverTheRelease,
		"ProgramsAreForTheirPlatforms":  programsAreForTheirPlatforms,
		"OneImageHasBothArchitectures":  oneImageHasBothArchitectures,
		"PushGivesTheReleasedImage":     pushGivesTheReleasedImage,
		"PushLogsIn":                    pushLogsIn,
		"ChartInstallsTheReleasedImage": chartInstallsTheReleasedImage,
		"ArchiveKeepsItsName":           archiveKeepsItsName,
	} {
		t.Run(name, func(t *testing.T) { test(tree{t, built.dir, built.env}) })
	}
}

func twoBuildsAreTheSame(tr tree) {
	other := newTree(tr.T)
	other.must(`find . -exec touch -d 2001-02-03 {} +; chmod -R g+w,o= .; chmod g+s docs
		umask 077; export TZ=UTC-9; make dist VERSION=0123456 DIST_ARCHES=arm64; ` + makeDist)
	assert.Equal(tr, tr.must("sha256sum dist/*"), other.must("sha256sum dist/*"))
}

func checksumsCoverTheRelease(tr tree) {
	assert.ElementsMatch(tr, []string{
		"csi-medic_v1.2.3_linux_amd64.tar.gz", "csi-medic_v1.2.3_linux_arm64.tar.gz",
		"kubectl-csi_medic_v1.2.3_linux_amd64.tar.gz", "kubectl-csi_medic_v1.2.3_linux_arm64.tar.gz",
		"kubectl-csi_medic_v1.2.3_darwin_amd64.tar.gz", "kubectl-csi_medic_v1.2.3_darwin_arm64.tar.gz",
		"csi-medic_v1.2.3_image.oci.tar", "csi-medic_v1.2.3_sbom.cdx.json", "csi-medic-1.2.3.tgz",
	}, strings.Fields(strings.ReplaceAll(tr.must("cd dist; sha256sum --check SHA256SUMS"), ": OK", "")))
}

// released returns a program from its archive.
func (tr tree) released(program, platform string) packedFile {
	name := fmt.Sprintf("%s_v1.2.3_%s", program, strings.ReplaceAll(platform, "/", "_"))
	files := unpack(tr.T, bytes.NewReader(tr.read("dist/"+name+".tar.gz")))
	assert.Contains(tr, files, name+"/LICENSE")
	return files[name+"/"+program]
}

func programsAreForTheirPlatforms(tr tree) {
	var bom cdx.BOM
	require.NoError(tr, json.Unmarshal(tr.read("dist/csi-medic_v1.2.3_sbom.cdx.json"), &bom))
	sums := map[string]string{}
	for _, component := range *bom.Components {
		if component.Hashes != nil {
			sums[component.BOMRef] = (*component.Hashes)[0].Value
		}
	}
	for program, platforms := range map[string][]string{
		"csi-medic":         {"linux/amd64", "linux/arm64"},
		"kubectl-csi_medic": {"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"},
	} {
		for _, platform := range platforms {
			file := tr.released(program, platform)
			assert.EqualValues(tr, 0o755, file.mode)
			info, err := buildinfo.Read(bytes.NewReader(file.content))
			require.NoError(tr, err)
			system, arch, _ := strings.Cut(platform, "/")
			assert.Subset(tr, info.Settings, []debug.BuildSetting{{Key: "GOOS", Value: system}, {Key: "GOARCH", Value: arch}})
			assert.Equal(tr, "small/cmd/"+program, info.Path)
			assert.Equal(tr, fmt.Sprintf("%x", sha256.Sum256(file.content)), sums[platform+"/"+program], "its sum in the SBOM")
		}
	}
	dir := tr.TempDir()
	assert.Equal(tr, "v1.2.3", tr.must("tar -xf dist/csi-medic_*_linux_$(go env GOARCH).tar.gz -C "+dir+"; "+dir+"/*/csi-medic"))
}

func (tr tree) releasedImage() v1.ImageIndex {
	dir := tr.TempDir()
	tr.must("tar -xf dist/csi-medic_v1.2.3_image.oci.tar -C " + dir)
	top, err := layout.ImageIndexFromPath(dir)
	require.NoError(tr, err)
	manifest, err := top.IndexManifest()
	require.NoError(tr, err)
	require.Len(tr, manifest.Manifests, 1)
	index, err := top.ImageIndex(manifest.Manifests[0].Digest)
	require.NoError(tr, err)
	return index
}

func oneImageHasBothArchitectures(tr tree) {
	index := tr.releasedImage()
	require.NoError(tr, validate.Index(index))
	manifest, err := index.IndexManifest()
	require.NoError(tr, err)
	var platforms []string
	for _, descriptor := range manifest.Manifests {
		platforms = append(platforms, descriptor.Platform.String())
		image, err := index.Image(descriptor.Digest)
		require.NoError(tr, err)
		config, err := image.ConfigFile()
		require.NoError(tr, err)
		assert.Equal(tr, []string{"/csi-medic"}, config.Config.Entrypoint)
		layers, err := image.Layers()
		require.NoError(tr, err)
		require.Len(tr, layers, 1)
		content, err := layers[0].Compressed()
		require.NoError(tr, err)
		files := unpack(tr.T, content)
		require.NoError(tr, content.Close())
		assert.Len(tr, files, 1)
		assert.EqualValues(tr, 0o755, files["csi-medic"].mode)
		assert.True(tr, bytes.Equal(tr.released("csi-medic", descriptor.Platform.String()).content, files["csi-medic"].content))
	}
	assert.Equal(tr, []string{"linux/amd64", "linux/arm64"}, platforms)
}

func chartInstallsTheReleasedImage(tr tree) {
	need(tr.T, "helm")
	assert.Contains(tr, tr.must("helm template dist/csi-medic-1.2.3.tgz"), `image: "csi-medic:v1.2.3"`)
	assert.Contains(tr, tr.must("helm show chart dist/csi-medic-1.2.3.tgz"), "appVersion: v1.2.3")

	// A commit with no tag. Its name could be taken for a number.
	dir := tr.TempDir()
	tr.must("make dist VERSION=0123456 DIST_ARCHES=amd64 DIST=" + dir)
	assert.Contains(tr, tr.must("helm template "+dir+"/csi-medic-*+0123456.tgz"), `image: "csi-medic:0123456"`)
}

func archiveKeepsItsName(tr tree) {
	file := tr.TempDir() + "/image.tar"
	tr.must("make image VERSION=v1.2.3 ARCH=arm64 IMAGE_TAR=" + file)
	assert.Contains(tr, tr.must("tar -xOf "+file+" manifest.json"), `"RepoTags":["csi-medic:dev"]`)
	image, err := tarball.ImageFromPath(file, nil)
	require.NoError(tr, err)
	config, err := image.ConfigFile()
	require.NoError(tr, err)
	assert.Equal(tr, "linux/arm64", config.Platform().String())
}
