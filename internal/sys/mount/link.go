package mount

import (
	"os"
	"path"
	"slices"
	"strings"
)

// maxLinks is the kernel's own limit on the links in one path.
const maxLinks = 40

// Follow finds the FUSE or network mount that an absolute path leads into. Root is where the
// mounts' "/" is found. The entry that it returns has the path's directory as its Root.
//
// It follows links only until it reaches such a mount, so that it asks no server.
func Follow(stacks []Stack, root, target string) (Entry, bool) {
	at, names := "/", strings.Split(target, "/")
	for links := 0; len(names) > 0 && links <= maxLinks; {
		next := path.Join(at, names[0])
		names = names[1:]
		if i := slices.IndexFunc(stacks, func(s Stack) bool { return s.Path == next && s.Remote() }); i >= 0 {
			found := stacks[i].Copy()
			found.Root = path.Join(append([]string{found.Root}, names...)...)
			return found, true
		}
		link, err := os.Readlink(path.Join(root, next))
		switch {
		case err != nil || next == "/": // root may be a link in /proc
			at = next
			continue
		case path.IsAbs(link):
			at = "/"
		}
		names, links = append(strings.Split(link, "/"), names...), links+1
	}
	return Entry{}, false
}
