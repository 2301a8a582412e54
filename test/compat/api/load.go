package api

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
)

// Load compiles the packages and returns their types.
func Load(importPaths ...string) ([]*types.Package, error) {
	list := exec.Command("go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, importPaths...)...)
	list.Env = append(os.Environ(), "CGO_ENABLED=0") // as the program is built, so that they are compiled already
	var stderr strings.Builder
	list.Stderr = &stderr
	out, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("compiling %s: %w\n%s", importPaths, err, &stderr)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})
	var packages []*types.Package
	for _, path := range importPaths {
		pkg, err := compiled.Import(path)
		if err != nil {
			return nil, fmt.Errorf("reading the types of %s: %w", path, err)
		}
		packages = append(packages, pkg)
	}
	return packages, nil
}
