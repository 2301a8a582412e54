package rebind

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/swap"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// prepare gets everything that a bind had, detached and ready. Whatever must be
// refused is refused here, while the container is still untouched.
func (r Replacer) prepare(ctx context.Context, req Request, s *swap.Swap) (err error) {
	bind := req.Bind
	if s.Fresh, err = r.cloneOrigin(ctx, req.Source); err != nil {
		return err
	}
	if err := restrict(s.Fresh, bind.Placement); err != nil {
		return err
	}
	for i, nested := range bind.Nested {
		parent, parentPath := s.Fresh, bind.Path
		for k, outer := range bind.Nested[:i] {
			if _, below := mount.Below(outer.Path, nested.Path); below {
				parent, parentPath = s.Submounts[k].Clone, outer.Path
			}
		}
		rel, _ := mount.Below(parentPath, nested.Path)
		sub, err := r.prepareNested(ctx, nested, parent, rel, req.WaitForNested)
		if s.Submounts = append(s.Submounts, sub); err != nil {
			return err
		}
	}
	return nil
}

func restrict(clone *os.File, as volume.Placement) error {
	return mount.Restrict(clone, as.Options, mount.Propagation(as.Propagation))
}

// cloneOrigin never gives the volume's root for a subPath, nor anything outside the volume.
func (r Replacer) cloneOrigin(ctx context.Context, origin volume.Origin) (*os.File, error) {
	if point, err := mount.Stat(origin.Target); err != nil || !point.Mounted {
		if _, notLink := os.Readlink(origin.Target); notLink == nil {
			return nil, refusef(event.TargetIsLink, "%s is a link to a mount elsewhere", origin.Target)
		}
		return nil, errors.Join(fmt.Errorf("nothing is mounted at %s", origin.Target), err)
	}
	if origin.SubPath == "." {
		return mount.Clone(origin.Target)
	}
	root, err := mount.Open(origin.Target)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	found, err := r.open(ctx, root, origin.SubPath)
	switch {
	case errors.Is(err, unix.ENOSYS):
		return nil, refusef(event.KernelTooOld, "resolving a subPath safely needs Linux 5.6")
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.EXDEV):
		return nil, refusef(event.SubPathRefused, "subPath %q has become a link", origin.SubPath)
	case noSuchWay(err):
		return nil, refusef(event.SubPathRefused, "subPath %q is gone, or closed to the monitor: %v", origin.SubPath, errors.Unwrap(err))
	case err != nil:
		return nil, err
	}
	defer found.Close()
	return mount.CloneFile(found)
}

// noSuchWay reports whether a working filesystem said that a path leads nowhere.
func noSuchWay(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.EXDEV}, errno)
}

func nestedLost(nested volume.Nested, why string) *Refusal {
	return refusef(event.NestedMountLost, "the mount nested at %s %s", nested.Path, why)
}

// prepareNested finds a nested mount's source and its mount point. It cannot make
// a mount point that is missing, since that would be a write inside the volume.
func (r Replacer) prepareNested(ctx context.Context, nested volume.Nested, parent *os.File, rel string, wait bool) (sub swap.Submount, err error) {
	if mount.HasOption(nested.Options, "idmapped") {
		return sub, nestedLost(nested, "is ID-mapped")
	}
	if sub.Point, err = r.open(ctx, parent, rel); noSuchWay(err) {
		return sub, nestedLost(nested, "has no mount point in the new mount")
	} else if err != nil {
		return sub, err
	}
	if nested.Origin != (volume.Origin{}) {
		// The probe goes first, since each lookup in a volume that hangs would cost a thread.
		top, _ := mount.TopAt(nested.Origin.Target)
		if result := r.Probe(ctx, watcher.Target{Path: nested.Origin.Target, Device: top.Device}); result.Reason != "" {
			lost := nestedLost(nested, "is of another volume, which is "+string(result.Reason))
			if wait { // it may be under repair itself
				return sub, errors.New(lost.Detail)
			}
			return sub, lost
		}
		if sub.Clone, err = r.cloneOrigin(ctx, nested.Origin); err != nil {
			return sub, err
		}
	} else if sub.Clone = r.cloneSource(ctx, nested); sub.Clone == nil {
		return sub, nestedLost(nested, "has no source that works on the node")
	}
	if !swap.SameKind(mount.Namespace{}, sub.Clone, sub.Point) {
		return sub, nestedLost(nested, "no longer fits its mount point")
	}
	return sub, restrict(sub.Clone, nested.Placement)
}

// cloneSource looks for a directory of a filesystem among our mounts, and then
// among the node's: a monitor in a pod does not see a hostPath.
func (r Replacer) cloneSource(ctx context.Context, nested volume.Nested) *os.File {
	if nested.Subtree == "" {
		return nil
	}
	for _, pid := range []int{os.Getpid(), 1} {
		table, _ := mount.ReadNamespaceTable(pid)
		for _, s := range table.Visible() {
			rel, below := mount.Below(s.Subtree(), nested.Subtree)
			if s.Device != nested.Device || !below || s.Unlinked() {
				continue
			}
			if !s.BlockBacked() && r.Probe(ctx, watcher.Target{PID: pid, Path: s.Path, Device: s.Device}).Reason != "" {
				return nil
			}
			if clone := r.cloneIn(ctx, pid, path.Join(s.Path, rel), s.ID); clone != nil {
				return clone
			}
		}
	}
	return nil
}

// cloneIn clones a path of a process's namespace, if that path is on the given mount: another may lie on the way.
func (r Replacer) cloneIn(ctx context.Context, pid int, path string, mountID int) (clone *os.File) {
	ns, err := proc.OpenMountNamespace(pid, proc.MountNamespace(pid))
	if err != nil {
		return nil
	}
	defer ns.Close()
	root, err := mount.OpenRoot(pid)
	if err != nil {
		return nil
	}
	defer root.Close()
	found, err := r.open(ctx, root, path)
	if err != nil {
		return nil
	}
	defer found.Close()
	if id, err := (mount.Namespace{}).ID(found); err == nil && id == mountID {
		_ = mount.Within(ns, func(mount.Namespace) (err error) { clone, err = mount.CloneFile(found); return err })
	}
	return clone
}
