package recover

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// swap replaces the mount at one name in a directory.
type swap struct {
	parent *os.File
	name   string
	fresh  *os.File
	// grafts go onto fresh, parents first.
	grafts []graft
	// label is for a placeholder, should the old mount be gone and the new one fail.
	label string
	held  *held
}

// errHalfSwapped says that the new mount is in place without all that belongs on it.
var errHalfSwapped = errors.New("the swap must be made again")

// graft is a nested mount, ready to be attached.
type graft struct {
	clone, point *os.File
}

// do runs in the mount's namespace. It returns the old mount, held open, or nil.
//
// Where the kernel can, the new mount goes in beneath the old, complete with
// its grafts, so that a process sees one or the other and nothing in between.
func (s swap) do(ns mount.Namespace) (old *os.File, err error) {
	old, err = mount.OpenBeneath(s.parent, s.name)
	if err != nil && !errors.Is(err, unix.ESTALE) { // NFS may refuse even O_PATH
		return nil, err
	}
	s.held.keep(old)
	if old != nil {
		if err := sameKind(s.fresh, old); err != nil {
			return nil, err
		}
		if point, err := mount.StatFile(old); err != nil {
			return nil, err
		} else if !point.Mounted { // a crash came between the detach and the attach
			return nil, s.attach(ns)
		}
		if err := mount.AttachBeneath(s.fresh, old); err == nil {
			return old, errors.Join(s.graft(), s.detach(ns))
		} else if !errors.Is(err, mount.ErrNotBeneath) && !errors.Is(err, unix.ENOENT) { // the latter for a root that is unlinked
			return nil, err
		}
	}
	if err := s.detach(ns); err != nil {
		return nil, err
	}
	return old, s.attach(ns)
}

func (s swap) detach(ns mount.Namespace) error {
	return mount.Detach(ns.PathOf(s.parent) + "/" + s.name)
}

func (s swap) attach(ns mount.Namespace) error {
	point, err := mount.OpenBeneath(s.parent, s.name)
	if err != nil {
		return err
	}
	defer point.Close()
	if err := mount.Attach(s.fresh, point); err != nil {
		return errors.Join(err, mount.Cover(ns.PathOf(point), s.label))
	}
	return s.graft()
}

func (s swap) graft() error {
	for _, g := range s.grafts {
		if err := mount.Attach(g.clone, g.point); err != nil {
			return errors.Join(skipf(event.NestedMountLost, "a nested mount could not be restored: %v", err), errHalfSwapped)
		}
	}
	return nil
}

// sameKind refuses a directory in place of a file, or the reverse, before anything is detached.
func sameKind(fresh, old *os.File) error {
	freshIsDir, errFresh := mount.IsDir(fresh)
	oldIsDir, errOld := mount.IsDir(old)
	if errFresh == nil && errOld == nil && freshIsDir != oldIsDir {
		return skipf(event.SubPathRefused, "one of %s and %s is a directory and the other is not", fresh.Name(), old.Name())
	}
	return nil
}
