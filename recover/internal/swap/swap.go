package swap

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

var (
	// ErrChanged says that the mount at the name is not the one that was to be replaced. Nothing was done.
	ErrChanged = errors.New("another mount is there now")
	// ErrKind says that one mount is a directory and the other is not. Nothing was done.
	ErrKind = errors.New("a directory and a file cannot replace each other")
	// ErrSubmount says that the new mount is in place without all that belongs on it.
	ErrSubmount = errors.New("a nested mount could not be restored")
)

// Swap replaces the mount at one name in a directory. Its methods run in that mount's namespace.
type Swap struct {
	Parent *os.File
	Name   string
	// Open is mount.OpenBeneath, or something that does the same.
	Open func(dir *os.File, unsafePath string) (*os.File, error)
	// OldID, if not 0, is the mount that is expected there.
	OldID int

	Fresh *os.File
	// Submounts go onto Fresh, parents first.
	Submounts []Submount
	// Label is for a placeholder, should the old mount be gone and the new one fail.
	Label string
	Held  *Held
}

// Submount is a nested mount, ready to be attached.
type Submount struct {
	Clone, Point *os.File
}

// Do puts the new mount in beneath the old where the kernel can, complete with its
// submounts, so that a process sees one or the other and nothing in between.
func (s Swap) Do(ns mount.Namespace) error {
	old, err := s.openTop()
	if err != nil {
		return err
	}
	if old != nil {
		id, errID := ns.ID(old)
		parentID, errParent := ns.ID(s.Parent)
		switch err := errors.Join(errID, errParent); {
		case err != nil:
			return err
		case s.OldID != 0 && id != s.OldID:
			return ErrChanged
		case !SameKind(ns, s.Fresh, old):
			return ErrKind
		case id == parentID: // a crash came between the detach and the attach
			return s.attach(ns)
		}
		if err := mount.AttachBeneath(s.Fresh, old); err == nil {
			return errors.Join(s.attachSubmounts(), ns.Detach(old))
		} else if !errors.Is(err, mount.ErrNotBeneath) && !errors.Is(err, unix.ENOENT) { // the latter for a root that is unlinked
			return err
		}
	}
	if err := s.detach(ns, old); err != nil {
		return err
	}
	return s.attach(ns)
}

// Pop detaches the top mount, as after a crash that left the new mount beneath the old.
func (s Swap) Pop(ns mount.Namespace) error {
	top, err := s.openTop()
	if err != nil {
		return err
	}
	return s.detach(ns, top)
}

// openTop returns nil for a stale NFS root, which may refuse even O_PATH.
func (s Swap) openTop() (*os.File, error) {
	top, err := s.Open(s.Parent, s.Name)
	if errors.Is(err, unix.ESTALE) {
		return nil, nil
	}
	s.Held.Keep(top)
	return top, err
}

func (s Swap) detach(ns mount.Namespace, top *os.File) error {
	if top == nil {
		return mount.Detach(ns.PathOf(s.Parent) + "/" + s.Name)
	}
	return ns.Detach(top)
}

func (s Swap) attach(ns mount.Namespace) error {
	point, err := s.Open(s.Parent, s.Name)
	if err != nil {
		return err
	}
	defer point.Close()
	if err := mount.Attach(s.Fresh, point); err != nil {
		return errors.Join(err, mount.PutPlaceholder(ns.PathOf(point), s.Label))
	}
	return s.attachSubmounts()
}

func (s Swap) attachSubmounts() error {
	for _, sub := range s.Submounts {
		if err := mount.Attach(sub.Clone, sub.Point); err != nil {
			return fmt.Errorf("%w: %w", ErrSubmount, err)
		}
	}
	return nil
}

// SameKind reports false only if one is known to be a directory, and the other not.
func SameKind(ns mount.Namespace, a, b *os.File) bool {
	aIsDir, errA := ns.IsDir(a)
	bIsDir, errB := ns.IsDir(b)
	return errA != nil || errB != nil || aIsDir == bIsDir
}
