package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// discovery finds the volumes in kubelet's directory. The scanner's lock guards it.
type discovery struct {
	// dir is spelt as kubelet spells it, and resolvedDir as the mount table does. Without them nothing is found.
	dir, resolvedDir string
	accept           func(driver string) bool
	// running reports whether a pod is known to run.
	running func(uid string) bool
	// linksIn is the process in whose mount namespace a container runtime would follow a link, or 0 for ours.
	linksIn int

	// foreign has the data of mounts whose driver is not accepted, so that it is read once.
	foreign map[string]kubeletdir.Data
	// unreadable holds the paths whose data is to be read again.
	unreadable []string
	// withoutData holds the pods of target paths that have none, and are not known to run.
	withoutData []string
	// links holds the target paths that have been found to be symbolic links.
	links map[string]struct{}
}

// resolveKubeletDir returns the directory as the mount table spells it.
func resolveKubeletDir(dir string) (string, error) {
	if pods, err := os.Stat(filepath.Join(dir, "pods")); err != nil {
		return "", fmt.Errorf("%s is not kubelet's directory (its --root-dir): %w", dir, err)
	} else if !pods.IsDir() {
		return "", fmt.Errorf("%s is not kubelet's directory (its --root-dir): pods is not a directory", dir)
	}
	return filepath.EvalSymlinks(dir)
}

// CheckKubeletDir says why dir cannot be VolumeOptions.KubeletDir.
func CheckKubeletDir(dir string) error {
	_, err := resolveKubeletDir(dir)
	return err
}

// placeOf returns what a path says by itself, which is nothing outside kubelet's layout.
func placeOf(id volume.ID, kind volume.MountKind, path, resolved string) observed.Place {
	place := observed.Place{Volume: id, Kind: kind, Path: path, Resolved: resolved}
	if p, ok := kubeletdir.ParseTarget(resolved); ok {
		place.Pod, place.Name = p.Pod, p.Name
	}
	return place
}

// discover reads kubelet's file for each staging or target path that is new. It reports whether one could not be read.
func (d *discovery) discover(inv *inventory, in *reading) (retry bool) {
	in.changed = slices.Concat(in.changed, d.follow(in), inv.takeUnread())
	paths := slices.Concat(in.changed, d.unreadable)
	for path, data := range d.foreign {
		if d.accept(data.Driver) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	d.unreadable, d.withoutData = nil, nil
	for _, path := range inv.unidentified(slices.Compact(paths)) {
		delete(d.foreign, path)
		_, mounted := in.table.At(path)
		_, linked := in.links[path]
		dir, p, ok := kubeletdir.Split(path)
		if (!mounted && !linked) || !ok || dir != d.resolvedDir || dir == "" || p.Kind == kubeletdir.SubPath {
			continue
		}
		data, err := kubeletdir.ReadData(path)
		if err != nil {
			d.unreadable = append(d.unreadable, path)
		}
		spelt := filepath.Join(d.dir, strings.TrimPrefix(path, dir))
		id := volume.ID{Driver: data.Driver, Handle: data.Handle}
		switch {
		case err == nil && d.accept != nil && !d.accept(data.Driver):
			if d.foreign == nil {
				d.foreign = map[string]kubeletdir.Data{}
			}
			d.foreign[path] = data
			continue
		case err == nil:
		case p.Kind == kubeletdir.Target && d.running(p.Pod):
			id = volume.ID{Driver: volume.UnknownDriver, Handle: spelt}
			in.unidentified = append(in.unidentified, spelt)
		default: // left by a power cut or, without the file, given up by kubelet
			d.withoutData = append(d.withoutData, p.Pod)
			if !errors.Is(err, fs.ErrNotExist) {
				in.unidentified = append(in.unidentified, spelt)
			}
			continue
		}
		place := placeOf(id, volume.MountKind(p.Kind), spelt, path)
		place.Ephemeral = data.Ephemeral()
		in.found = append(in.found, place)
	}
	return len(d.unreadable) > 0
}

// takeUnread returns the paths that have gained or lost a record since the last call.
func (inv *inventory) takeUnread() []string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	paths := slices.Collect(maps.Keys(inv.unread))
	inv.unread = map[string]struct{}{}
	return paths
}

// unidentified keeps the paths whose volume is not known.
func (inv *inventory) unidentified(paths []string) []string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.DeleteFunc(paths, func(path string) bool {
		r := inv.records[path]
		return r != nil && r.Volume.Driver != volume.UnknownDriver
	})
}

// follow finds the mount that each linked target path leads into, and returns all that were links.
func (d *discovery) follow(in *reading) []string {
	if len(d.links) == 0 {
		return nil
	}
	links, root, link := slices.Collect(maps.Keys(d.links)), "/", observed.Link{Is: true}
	table, err := mount.ReadTable(mount.TableOf(d.linksIn))
	if err == nil {
		root, link.PID = fmt.Sprintf("/proc/%d/root", d.linksIn), d.linksIn
	} else {
		table, _ = mount.ReadTable(mount.OwnTable) // which has just been read
	}
	stacks := table.Visible()
	in.links = map[string]observed.Host{}
	for _, path := range links {
		if !isLink(path) {
			delete(d.links, path)
		} else if top, found := mount.Follow(stacks, root, path); found {
			in.links[path] = observed.Host{Top: mount.Stack{Entry: top, Layers: 1}, Link: link}
		}
	}
	return links
}

// isLink reads the directory above, since lstat on a mount point would ask its server.
func isLink(path string) bool {
	entries, _ := os.ReadDir(filepath.Dir(path))
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == filepath.Base(path) && e.Type() == fs.ModeSymlink })
}

// examinePods reports whether the table should be read again for the sake of these pods.
func (d *discovery) examinePods(inv *inventory, uids []string) (news bool) {
	if d.resolvedDir == "" {
		return false
	}
	var paths []string
	for _, uid := range uids {
		news = news || slices.Contains(d.withoutData, uid)
		names, _ := os.ReadDir(filepath.Dir(filepath.Dir(d.resolvedDir + "/pods" + kubeletdir.TargetSuffix(uid, "name"))))
		for _, name := range names {
			paths = append(paths, d.resolvedDir+"/pods"+kubeletdir.TargetSuffix(uid, name.Name()))
		}
	}
	for _, path := range inv.neverMounted(paths) {
		if _, foreign := d.foreign[path]; !foreign && isLink(path) {
			if d.links == nil {
				d.links = map[string]struct{}{}
			}
			d.links[path], news = struct{}{}, true
		}
	}
	return news
}

// neverMounted keeps the paths at which no mount has been seen.
func (inv *inventory) neverMounted(paths []string) []string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.DeleteFunc(paths, func(path string) bool { return inv.records[path] != nil && inv.records[path].Top.Type != "" })
}

// restore takes in a target path that a container had in an earlier run. If kubelet
// has not given it up, it is the volume's even if its mount has vanished meanwhile.
func (d *discovery) restore(inv *inventory, bind volume.Bind) {
	resolved := mount.Resolve(bind.Target)
	dir, _, inLayout := kubeletdir.Split(resolved)
	data, errData := kubeletdir.ReadData(resolved)
	if !inLayout || dir != d.resolvedDir || errData != nil || (d.accept != nil && !d.accept(data.Driver)) {
		return
	}
	if point, err := mount.Stat(resolved); err != nil || point.Mounted || isLink(resolved) {
		return
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.records[resolved] == nil {
		r := inv.add(placeOf(volume.ID{Driver: data.Driver, Handle: data.Handle}, volume.Target, bind.Target, resolved))
		// Enough to say that it was mounted. Only volumes that are not block-backed have binds.
		r.Ephemeral, r.Top.Type, r.State = data.Ephemeral(), bind.Type, r.State.After(observed.MountSeen)
	}
}
