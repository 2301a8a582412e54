// Command image packs a static program as a container image, with no container
// engine. The archive is in the format of "docker save", and the same program
// always gives the same bytes.
package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
)

func main() {
	program := flag.String("program", "", "the static Linux program")
	tag := flag.String("tag", "csi-medic:dev", "the image's name")
	out := flag.String("o", "", "the archive to write")
	flag.Parse()
	if err := run(*program, *tag, *out); err != nil {
		fmt.Fprintf(os.Stderr, "image: packing %s: %v\n", *program, err)
		os.Exit(1)
	}
}

func run(programPath, tag, out string) error {
	program, err := os.ReadFile(programPath)
	if err != nil {
		return err
	}
	arch, err := architecture(program)
	if err != nil {
		return err
	}
	layer, err := archive(file{"csi-medic", 0o755, program})
	if err != nil {
		return err
	}
	layerSum := fmt.Sprintf("%x", sha256.Sum256(layer))
	// PATH lets "kubectl exec POD -- csi-medic status" find the program.
	config := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","config":{"Entrypoint":["/csi-medic"],"Env":["PATH=/"]},`+
		`"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}`, arch, layerSum)
	configName, layerName := fmt.Sprintf("%x.json", sha256.Sum256(config)), layerSum+".tar"
	manifest := fmt.Appendf(nil, `[{"Config":%q,"RepoTags":[%q],"Layers":[%q]}]`, configName, tag, layerName)
	image, err := archive(file{"manifest.json", 0o644, manifest}, file{configName, 0o644, config}, file{layerName, 0o644, layer})
	if err != nil {
		return err
	}
	return os.WriteFile(out, image, 0o644)
}

func architecture(program []byte) (string, error) {
	header, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return "", err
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

type file struct {
	name    string
	mode    int64
	content []byte
}

func archive(files ...file) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, f := range files {
		if err := writer.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.content))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return buffer.Bytes(), err
}
