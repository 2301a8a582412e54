package recover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// patienceForNested is how many attempts wait for a nested volume, before its pod is said to need a restart.
const patienceForNested = 5

// assemble gets everything that a bind had, detached and ready. Whatever must be
// refused is refused here, while the container is still untouched.
func (a *attempt) assemble(ctx context.Context, bind registry.Bind) (s swap, err error) {
	s = swap{name: filepath.Base(bind.Path), held: &a.held}
	if bind.SubPath == "." { // the label stands for the volume's root
		s.label = registry.Mount{Path: bind.Target}.Label()
	}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.fresh, err = cloneOrigin(bind.Origin); err != nil {
		return s, err
	}
	// Kubelet's own binds need not be restricted on a kernel that cannot: they inherit from the target path.
	if err := restrict(s.fresh, bind.Placement); err != nil && !errors.Is(err, unix.ENOSYS) {
		return s, err
	}
	for i, nested := range bind.Nested {
		parent, parentPath := s.fresh, bind.Path
		for k, outer := range bind.Nested[:i] {
			if _, below := mount.Below(outer.Path, nested.Path); below {
				parent, parentPath = s.grafts[k].clone, outer.Path
			}
		}
		rel, _ := mount.Below(parentPath, nested.Path)
		g, err := a.prepareGraft(ctx, nested, parent, rel)
		if s.grafts = append(s.grafts, g); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s swap) close() {
	files := []*os.File{s.fresh}
	for _, g := range s.grafts {
		files = append(files, g.clone, g.point)
	}
	for _, file := range files {
		_ = file.Close() // nil is harmless
	}
}

func restrict(clone *os.File, as registry.Placement) error {
	return mount.Restrict(clone, as.Options, mount.Propagation(as.Propagation))
}

// cloneOrigin never gives the volume's root for a subPath, nor anything outside the volume.
func cloneOrigin(origin registry.Origin) (*os.File, error) {
	if point, err := mount.Stat(origin.Target); err != nil || !point.Mounted {
		return nil, errors.Join(fmt.Errorf("nothing is mounted at %s", origin.Target), err)
	}
	clone, err := mount.CloneBeneath(origin.Target, origin.SubPath)
	switch {
	case errors.Is(err, unix.ENOSYS):
		return nil, skipf(event.KernelTooOld, "resolving a subPath safely needs Linux 5.6")
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.EXDEV):
		return nil, skipf(event.SubPathRefused, "subPath %q has become a link", origin.SubPath)
	case unreachable(err):
		return nil, skipf(event.SubPathRefused, "subPath %q is gone, or closed to the monitor: %v", origin.SubPath, errors.Unwrap(err))
	}
	return clone, err
}

// unreachable reports whether a working filesystem said that there is no such way.
func unreachable(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.EXDEV}, errno)
}

// prepareGraft finds a nested mount's source and its mount point. It cannot make
// a mount point that is missing, since that would be a write inside the volume.
func (a *attempt) prepareGraft(ctx context.Context, nested registry.Nested, parent *os.File, rel string) (g graft, err error) {
	lost := func(why string) *Skip {
		return skipf(event.NestedMountLost, "the mount nested at %s %s", nested.Path, why)
	}
	if mount.HasOption(nested.Options, "idmapped") {
		return g, lost("is ID-mapped")
	}
	if g.point, err = mount.OpenBeneath(parent, rel); unreachable(err) {
		return g, lost("has no mount point in the new mount")
	} else if err != nil {
		return g, err
	}
	if nested.Origin != (registry.Origin{}) {
		// The probe goes first, since a lookup in a volume that hangs would never end.
		if result := a.lease.Probe(ctx, watcher.Target{Path: nested.Origin.Target}); result.Reason != "" {
			why := lost("is of another volume, which is " + string(result.Reason))
			if a.attempts < patienceForNested { // it may be under repair itself
				return g, errors.New(why.Detail)
			}
			return g, why
		}
		g.clone, err = cloneOrigin(nested.Origin)
	} else if g.clone = a.cloneSource(ctx, nested); g.clone == nil {
		return g, lost("has no source that works on the node")
	}
	if err != nil {
		return g, err
	}
	if sameKind(g.clone, g.point) != nil {
		return g, lost("no longer fits its mount point")
	}
	return g, restrict(g.clone, nested.Placement)
}

// cloneSource looks for a directory of a filesystem among our mounts, and then
// among the node's: a monitor in a pod does not see a hostPath.
func (a *attempt) cloneSource(ctx context.Context, nested registry.Nested) *os.File {
	if nested.Subtree == "" {
		return nil
	}
	for _, pid := range []int{os.Getpid(), 1} {
		table, _ := mount.ReadTable(mount.TableOf(pid))
		for _, s := range table.Visible() {
			rel, below := mount.Below(s.Subtree(), nested.Subtree)
			if s.Device != nested.Device || !below || s.Unlinked() {
				continue
			}
			if !s.BlockBacked() && a.lease.Probe(ctx, watcher.Target{PID: pid, Path: s.Path}).Reason != "" {
				return nil
			}
			if clone := cloneIn(pid, s.Path, rel, nested.Device); clone != nil {
				return clone
			}
		}
	}
	return nil
}

// cloneIn clones a path of a process's namespace, if that path is on the device: another mount may lie on the way.
func cloneIn(pid int, dir, rel string, device uint64) (clone *os.File) {
	ns, err := proc.OpenMountNamespace(pid, proc.MountNamespace(pid))
	if err != nil {
		return nil
	}
	defer ns.Close()
	if mount.Within(ns, func(mount.Namespace) (err error) { clone, err = mount.CloneBeneath(dir, rel); return err }) != nil {
		return nil
	}
	if point, err := mount.StatFile(clone); err != nil || point.Device != device {
		_ = clone.Close()
		return nil
	}
	return clone
}
