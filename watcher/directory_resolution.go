package watcher

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxLinkHops is the kernel's limit on links in one path.
const maxLinkHops = 40

// pathResolution is everything on which the meaning of a directory's path, and
// of the links in it, depends. Each directory that is traversed is watched: one that
// is removed reports nothing itself for as long as a socket is bound beneath it.
type pathResolution struct {
	// real is the directory's path without links. It is empty if there is no such directory.
	real string
	// dirs are the directories to watch, each after its parent.
	dirs []traversedDirectory
	// steps maps each path that is looked up, be it there or not, to
	// the watched paths that it leads to.
	steps map[string][]string
}

type traversedDirectory struct {
	path string
	file fs.FileInfo
}

func resolveDirectory(dir string) pathResolution {
	resolution := pathResolution{steps: map[string][]string{}}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return resolution
	}
	end, ok := resolution.follow("/", abs, dir)
	if !ok || !resolution.enter(end) {
		return resolution
	}
	resolution.real = end
	entries, _ := os.ReadDir(end) // if it cannot be read, watching it fails too
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			resolution.follow(end, entry.Name(), filepath.Join(dir, entry.Name()))
		}
	}
	return resolution
}

// follow resolves path from the directory at as the kernel would, and records
// each step as leading to watched. It returns the end, if there is one.
func (r *pathResolution) follow(at, path, watched string) (end string, ok bool) {
	names := strings.Split(path, "/")
	for hops := 0; len(names) > 0; {
		name := names[0]
		names = names[1:]
		next := filepath.Join(at, name)
		if name == "" || name == "." || name == ".." {
			at = next
			continue
		}
		if !r.enter(at) {
			return "", false
		}
		if !slices.Contains(r.steps[next], watched) {
			r.steps[next] = append(r.steps[next], watched)
		}
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if hops++; hops > maxLinkHops {
			return "", false
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		names = append(strings.Split(target, "/"), names...)
	}
	return at, true
}

// enter records path as a directory to watch, and reports false if it is none.
func (r *pathResolution) enter(path string) bool {
	if slices.ContainsFunc(r.dirs, func(dir traversedDirectory) bool { return dir.path == path }) {
		return true
	}
	file, err := os.Lstat(path)
	if err != nil || !file.IsDir() {
		return false
	}
	r.dirs = append(r.dirs, traversedDirectory{path, file})
	return true
}

func (r pathResolution) equal(other pathResolution) bool {
	same := func(a, b traversedDirectory) bool { return a.path == b.path && os.SameFile(a.file, b.file) }
	return r.real == other.real && slices.EqualFunc(r.dirs, other.dirs, same) && maps.EqualFunc(r.steps, other.steps, slices.Equal)
}
