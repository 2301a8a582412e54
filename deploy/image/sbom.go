package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

const license = "Apache-2.0"

// writeSBOM lists what the linker put in each program, and not what go.mod names, much of which only
// tests use. It has no time and no serial number, so that two builds agree.
func writeSBOM(out io.Writer, version string, programs []string) error {
	release := cdx.Component{
		BOMRef: programName, Type: cdx.ComponentTypeApplication, Name: programName, Version: version,
		Licenses: &cdx.Licenses{{License: &cdx.License{ID: license}}},
	}
	components := map[string]cdx.Component{}
	var dependencies []cdx.Dependency
	var programRefs []string
	for _, path := range programs {
		program, modules, err := describeProgram(version, path)
		if err != nil {
			return fmt.Errorf("listing the modules of %s: %w", path, err)
		}
		var refs []string
		for _, module := range modules {
			components[module.BOMRef], refs = module, append(refs, module.BOMRef)
		}
		components[program.BOMRef], programRefs = program, append(programRefs, program.BOMRef)
		dependencies = append(dependencies, cdx.Dependency{Ref: program.BOMRef, Dependencies: &refs})
	}
	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{Component: &release}
	bom.Components = new(slices.SortedFunc(maps.Values(components), func(a, b cdx.Component) int { return cmp.Compare(a.BOMRef, b.BOMRef) }))
	bom.Dependencies = new(append(dependencies, cdx.Dependency{Ref: release.BOMRef, Dependencies: &programRefs}))
	return cdx.NewBOMEncoder(out, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6)
}

func describeProgram(version, path string) (program cdx.Component, modules []cdx.Component, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return program, nil, err
	}
	info, err := buildinfo.Read(bytes.NewReader(content))
	if err != nil {
		return program, nil, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	name, platform := filepath.Base(path), settings["GOOS"]+"/"+settings["GOARCH"]
	program = cdx.Component{
		BOMRef: platform + "/" + name, Type: cdx.ComponentTypeApplication, Name: name, Version: version, Description: "for " + platform,
		Hashes: &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: fmt.Sprintf("%x", sha256.Sum256(content))}},
	}
	// Scanners know Go's standard library by this name.
	modules = append(modules, describeModule(&debug.Module{Path: "stdlib", Version: strings.TrimPrefix(info.GoVersion, "go")}))
	for _, module := range info.Deps {
		modules = append(modules, describeModule(cmp.Or(module.Replace, module)))
	}
	return program, modules, nil
}

func describeModule(module *debug.Module) cdx.Component {
	purl := "pkg:golang/" + module.Path + "@" + url.QueryEscape(module.Version)
	component := cdx.Component{BOMRef: purl, PackageURL: purl, Type: cdx.ComponentTypeLibrary, Name: module.Path, Version: module.Version}
	if module.Sum != "" { // of a list of files, so not among CycloneDX's hashes
		component.Properties = &[]cdx.Property{{Name: "go.sum", Value: module.Sum}}
	}
	return component
}
