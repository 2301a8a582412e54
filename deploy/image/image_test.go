package main

import (
	"bytes"
	"encoding/json"
	"os"
	"runtime"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatCouldNotRunIsRefused(t *testing.T) {
	tr := newTree(t)
	tr.must("make bin/dist/linux_arm64/csi-medic bin/dist/darwin_arm64/csi-medic")
	linux := tr.path("bin/dist/linux_arm64/csi-medic")
	for hint, programs := range map[string][]string{
		"not a Linux program":            {tr.path("bin/dist/darwin_arm64/csi-medic")},
		"dynamic loader":                 {"/bin/sh"},
		"second program for linux/arm64": {linux, linux},
		"no such file":                   {tr.path("missing")},
	} {
		_, err := newIndex("v1", programs)
		assert.ErrorContains(t, err, hint)
	}
}

func TestSBOMListsTheModulesThatWereLinked(t *testing.T) {
	tr := newTree(t)
	tr.must("make bin/image")
	var text bytes.Buffer
	require.NoError(t, writeSBOM(&text, "v1", []string{tr.path("bin/image")}))
	var bom cdx.BOM
	require.NoError(t, json.Unmarshal(text.Bytes(), &bom))

	sums, err := os.ReadFile("go.sum")
	require.NoError(t, err)
	var urls []string
	for _, component := range *bom.Components {
		if component.Type == cdx.ComponentTypeLibrary {
			urls = append(urls, component.PackageURL)
		}
		if component.Properties != nil {
			assert.Contains(t, string(sums), component.Name+" "+component.Version+" "+(*component.Properties)[0].Value)
		}
	}
	assert.Contains(t, urls, "pkg:golang/stdlib@"+strings.TrimPrefix(runtime.Version(), "go"))
	assert.Contains(t, text.String(), "pkg:golang/github.com/google/go-containerregistry@v")
	assert.NotContains(t, text.String(), "testify", "only tests use it")
	assert.NotContains(t, strings.Join(urls, " "), "+", "a package URL escapes it")
	assert.ElementsMatch(t, urls, *(*bom.Dependencies)[0].Dependencies)

	assert.ErrorContains(t, writeSBOM(&text, "v1", []string{"go.sum"}), "listing the modules of go.sum")
}
