package providers

import (
	"os"
	"path/filepath"
	"slices"
)

// directories are the provider directories. Two may be one, as /var/run and /run are.
type directories []string

// paths returns each path at which a provider is looked for.
func (dirs directories) paths(name string) (paths []string) {
	for _, dir := range dirs {
		if path := filepath.Join(dir, name+".sock"); !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// spelling returns path as the first directory that holds it spells it. If none does, it returns path and false.
func (dirs directories) spelling(path string) (string, bool) {
	parent, _ := os.Stat(filepath.Dir(path)) // a missing directory is the same as no other
	for _, dir := range dirs {
		if file, _ := os.Stat(dir); filepath.Clean(dir) == filepath.Dir(path) || os.SameFile(file, parent) {
			return filepath.Join(dir, filepath.Base(path)), true
		}
	}
	return path, false
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
