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

// directoryWays is everything on which the meaning of a directory's path, and
// of the links in it, depends. Each directory on the way is watched: one that
// is removed reports nothing itself for as long as a socket is bound beneath it.
type directoryWays struct {
	// real is the directory's path without links. It is empty if there is no such directory.
	real string
	// dirs are the directories to watch, each after its parent.
	dirs []wayDirectory
	// steps maps each path that is looked up on the way, be it there or not, to
	// the watched paths that it leads to.
	steps map[string][]string
}

type wayDirectory struct {
	path string
	file fs.FileInfo
}

func surveyDirectory(dir string) directoryWays {
	ways := directoryWays{steps: map[string][]string{}}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return ways
	}
	end, ok := ways.follow("/", abs, dir)
	if !ok || !ways.enter(end) {
		return ways
	}
	ways.real = end
	entries, _ := os.ReadDir(end) // if it cannot be read, watching it fails too
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			ways.follow(end, entry.Name(), filepath.Join(dir, entry.Name()))
		}
	}
	return ways
}

// follow resolves path from the directory at as the kernel would, and notes
// each step as leading to watched. It returns the end, if there is one.
func (w *directoryWays) follow(at, path, watched string) (end string, ok bool) {
	names := strings.Split(path, "/")
	for hops := 0; len(names) > 0; {
		name := names[0]
		names = names[1:]
		next := filepath.Join(at, name)
		if name == "" || name == "." || name == ".." {
			at = next
			continue
		}
		if !w.enter(at) {
			return "", false
		}
		if !slices.Contains(w.steps[next], watched) {
			w.steps[next] = append(w.steps[next], watched)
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

// enter notes path as a directory to watch, and reports false if it is none.
func (w *directoryWays) enter(path string) bool {
	if slices.ContainsFunc(w.dirs, func(dir wayDirectory) bool { return dir.path == path }) {
		return true
	}
	file, err := os.Lstat(path)
	if err != nil || !file.IsDir() {
		return false
	}
	w.dirs = append(w.dirs, wayDirectory{path, file})
	return true
}

func (w directoryWays) equal(other directoryWays) bool {
	same := func(a, b wayDirectory) bool { return a.path == b.path && os.SameFile(a.file, b.file) }
	return w.real == other.real && slices.EqualFunc(w.dirs, other.dirs, same) && maps.EqualFunc(w.steps, other.steps, slices.Equal)
}
