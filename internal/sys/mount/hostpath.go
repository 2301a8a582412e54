package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// RenewHostPath is for a directory of the node that is bound into our container at path. If the node's
// directory has been removed, the bind stays, and nothing can be made in it. RenewHostPath then
// makes the node's directory again, and binds that. For any other path it does nothing.
func RenewHostPath(path string) error {
	bind, mounted := TopAt(path)
	root, deleted := strings.CutSuffix(bind.Root, deletedSuffix)
	if !mounted || !deleted {
		return nil
	}
	clone, err := remakeOnNode(bind.Device, root)
	if err != nil {
		return fmt.Errorf("making the node's directory behind %s again: %w", path, err)
	}
	defer clone.Close()
	// The kernel mounts nothing on a deleted directory, so the old bind goes first.
	if err := Detach(path); err != nil {
		return err
	}
	target, err := Open(path)
	if err != nil {
		return err
	}
	defer target.Close()
	return Attach(clone, target)
}

// remakeOnNode makes a directory of a filesystem through one of the mounts that process 1 sees, and clones it.
func remakeOnNode(device uint64, dir string) (clone *os.File, err error) {
	table, err := ReadTable(TableOf(1))
	if err != nil {
		return nil, err
	}
	for _, e := range table {
		rest, err := filepath.Rel(e.Root, dir)
		if e.Device != device || err != nil || !filepath.IsLocal(rest) || strings.HasSuffix(e.Root, deletedSuffix) {
			continue
		}
		path := filepath.Join(e.Path, rest)
		if covered(table, e, path) {
			continue
		}
		err = withinThatOf(1, func(Namespace) (err error) {
			if err = os.MkdirAll(path, 0o700); err == nil {
				clone, err = Clone(path)
			}
			return err
		})
		return clone, err
	}
	return nil, fmt.Errorf("process 1 has no mount that leads to %s; it is the node's only with hostPID", dir)
}

// covered reports whether path, which lies in e, leads into another mount.
func covered(table Table, e Entry, path string) bool {
	for _, other := range table {
		if rest, err := filepath.Rel(other.Path, path); other.Parent == e.ID && other.ID != e.ID && err == nil && filepath.IsLocal(rest) {
			return true
		}
	}
	return false
}
