package hold

import (
	"os"
	"path"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

// layout is where a filesystem has been seen mounted. It only grows, since the mounts go before its files do.
type layout struct {
	server.Layout
	// paths has the staging and target paths.
	paths map[string]place
	// root is the directory of the filesystem that is the volume's root.
	root  string
	owner watcher.User
	// pods holds the UIDs of those whose containers had it when its daemon was dead.
	pods []string
}

type place struct {
	subtree  string
	readOnly bool
}

// learn reports whether the host has the filesystem at any of the volume's paths.
func (l *layout) learn(v volume.Volume, device uint64, host mount.Table) (found bool) {
	paths := map[string]string{}
	for _, m := range v.Mounts {
		paths[mount.Resolve(m.Path)] = m.Path
	}
	for _, e := range host {
		spelt, ours := paths[e.Path]
		if e.Device != device || !ours {
			continue
		}
		if l.paths == nil {
			l.paths, l.root = map[string]place{}, e.Copy().Subtree()
		}
		found, l.paths[spelt] = true, place{e.Copy().Subtree(), e.ReadOnly() || mount.HasOption(e.Options, "ro")}
		if _, wider := mount.Below(e.Subtree(), l.root); wider && len(l.pods) == 0 {
			l.root = l.paths[spelt].subtree
		}
		if l.owner = (watcher.User{}); !mount.HasOption(e.SuperOptions, "allow_other") {
			l.owner.UID, l.owner.GID, _ = e.SoleUser()
		}
	}
	return found
}

// position returns the directory of the volume that a staging or target path showed.
func (l *layout) position(path string) (string, bool) {
	p, known := l.paths[path]
	at, below := mount.Below(l.root, p.subtree)
	return at, known && below
}

// hostPaths returns the volume's paths and kubelet's binds of its subPaths, in each spelling.
func (l *layout) hostPaths(v volume.Volume) (paths []string) {
	for spelt := range l.paths {
		paths = append(paths, spelt, mount.Resolve(spelt))
	}
	for _, bind := range v.Binds {
		if bind.Container.ID == "" {
			paths = append(paths, bind.Path)
		}
	}
	return slices.Compact(paths)
}

func (l *layout) readOnly() bool {
	for _, p := range l.paths {
		if !p.readOnly {
			return false
		}
	}
	return true
}

// isRoot reports whether a new mount at the path shows all that the old filesystem's users had, and is as writable.
func (l *layout) isRoot(path string) bool {
	at, _ := l.position(path)
	return at == "." && (!l.paths[path].readOnly || l.readOnly())
}

// note adds what containers have of the filesystem. It reports false if the place of one is not known.
func (l *layout) note(v volume.Volume, device uint64) (complete bool) {
	add := func(set *[]string, value string) {
		if !slices.Contains(*set, value) {
			*set = append(slices.Clip(*set), value)
		}
	}
	complete = true
	for _, bind := range v.Binds {
		if bind.Device != device || bind.Container.ID == "" {
			continue
		}
		at, known := l.position(bind.Target)
		complete = complete && known
		add(&l.pods, bind.Pod)
		add(&l.SubPaths, path.Join(at, bind.SubPath))
		for _, nested := range bind.Nested {
			point, _ := mount.Below(bind.Path, nested.Path)
			add(&l.Covered, path.Join(at, bind.SubPath, point))
		}
	}
	return complete
}

// pin returns a clone of a mount that has all that containers do, and the directory of the volume that it is. It may return nil.
func (l *layout) pin(v volume.Volume, device uint64, host mount.Table) (clone *os.File, base string) {
	is := func(clone *os.File) bool {
		if clone == nil {
			return false
		} else if found, _ := mount.DeviceOf(clone); found != device {
			_ = clone.Close()
			return false
		}
		return true
	}
	for _, m := range v.Mounts {
		resolved := mount.Resolve(m.Path)
		if at, _ := l.position(m.Path); at == "." && slices.ContainsFunc(host, func(e mount.Entry) bool { return e.Path == resolved && e.Device == device }) {
			if clone, _ = mount.Clone(m.Path); is(clone) {
				return clone, "."
			}
		}
	}
	// A daemon that is asked to end unmounts its path first.
	for _, bind := range v.Binds {
		at, known := l.position(bind.Target)
		base = path.Join(at, bind.SubPath)
		hasAll := !slices.ContainsFunc(l.SubPaths, func(other string) bool {
			_, below := mount.Below(path.Join("/", base), path.Join("/", other))
			return !below
		})
		if known && hasAll && bind.Device == device && bind.Container.ID != "" && !bind.Enclosed {
			if clone = cloneInContainer(bind); is(clone) {
				return clone, base
			}
		}
	}
	return nil, ""
}

// cloneInContainer asks no server about the path, since the container decides what lies on the way.
func cloneInContainer(bind volume.Bind) (clone *os.File) {
	for _, pid := range bind.Container.PIDs {
		ns, err := proc.OpenMountNamespace(pid, bind.Container.Namespace)
		if err != nil {
			continue
		}
		defer ns.Close()
		_ = mount.Within(ns, func(inside mount.Namespace) error {
			root, err := mount.Open("/")
			if err != nil {
				return err
			}
			defer root.Close()
			found, err := inside.OpenWithoutServer(pid, root, bind.Path)
			if err != nil {
				return err
			}
			defer found.Close()
			if id, _ := inside.ID(found); id == bind.MountID {
				clone, err = mount.CloneFile(found)
			}
			return err
		})
		break
	}
	return clone
}
