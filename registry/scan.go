package registry

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// scan brings the records up to date with the mount table, and has the volumes
// that changed checked. Callers that wait together share one reading.
func (v *Volumes) scan() error { return v.scanSince(time.Now()) }

// scanSince is scan, unless one has begun since the given time.
func (v *Volumes) scanSince(asked time.Time) error {
	v.scanning.Lock()
	defer v.scanning.Unlock()
	if v.scanned.After(asked) {
		return nil
	}
	began := time.Now()
	v.tableChanged.Clear()
	v.stamp.Renew()
	table, err := mount.ReadTable(mount.OwnTable)
	if failed := err != nil; failed != v.scanFailed {
		if v.scanFailed = failed; failed {
			v.opts.Events.Emit(event.WatchDegraded{Source: event.SourceMountTable, Path: mount.OwnTable, Error: err.Error()})
		} else {
			v.opts.Events.Emit(event.WatchRestored{Source: event.SourceMountTable, Path: mount.OwnTable})
		}
	}
	if err != nil {
		v.stamp.Close() // nothing is known of the table
		return err
	}
	v.scanned = began

	stacks := table.Visible()
	found := v.discover(stacks)

	v.mu.Lock()
	defer v.mu.Unlock()
	for _, f := range found {
		if v.records[f.resolved] == nil {
			rel, _ := mount.Below(v.resolvedDir, f.resolved)
			r := v.add(VolumeID{Driver: f.Driver, Handle: f.Handle}, f.place, filepath.Join(v.opts.KubeletDir, rel), f.resolved)
			r.ephemeral = f.Ephemeral()
		}
	}
	v.apply(stacks)
	return nil
}

// lookUp reads one volume's lines of the table, and reports false if that cannot be done.
func (v *Volumes) lookUp(vol *tracked) bool {
	v.scanning.Lock() // a scan under way would put older lines back
	defer v.scanning.Unlock()
	looks := v.copyRecords(vol)
	for _, l := range looks {
		var ok bool
		if l.entry, ok = mount.Lookup(l.path); !ok {
			return false
		}
		l.subPaths = slices.Clone(l.subPaths)
		for i, bind := range l.subPaths {
			if l.subPaths[i], ok = mount.Lookup(bind.Path); !ok {
				return false
			}
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, l := range looks {
		if v.records[l.resolved] == l.live {
			vol.changed = l.live.update(&l.entry, l.subPaths) || vol.changed
		}
	}
	return true
}

func (v *Volumes) scannedWithin(d time.Duration) bool {
	v.scanning.Lock()
	defer v.scanning.Unlock()
	return time.Since(v.scanned) < d
}

func (v *Volumes) unidentifiedMount() error {
	v.scanning.Lock()
	defer v.scanning.Unlock()
	return v.unidentified
}

func (v *Volumes) rescanAtTick() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.rescan = true
}

type discovery struct {
	place
	kubeletdir.Data
	resolved string
}

// discover reads kubelet's file for each staging or target path that is new.
func (v *Volumes) discover(stacks []mount.Stack) []discovery {
	var unknown []discovery
	v.mu.Lock()
	for i := range stacks {
		if path := stacks[i].Path; v.records[path] == nil {
			if p, ok := v.placeOf(path); ok && p.kind != subPathBind {
				unknown = append(unknown, discovery{place: p, resolved: path})
			}
		}
	}
	v.mu.Unlock()

	var found []discovery
	v.unidentified = nil
	foreign := map[string]kubeletdir.Data{}
	for _, d := range unknown {
		data, ok := v.foreign[d.resolved]
		if !ok {
			var err error
			if data, err = kubeletdir.ReadData(d.resolved); err != nil {
				if v.rescanAtTick(); !errors.Is(err, fs.ErrNotExist) { // without the file, kubelet is done with it
					v.unidentified = err
				}
				continue
			}
		}
		// A clone, so that the record does not keep the whole table's text alive.
		d.Data, d.resolved = data, strings.Clone(d.resolved)
		if v.opts.Accept != nil && !v.opts.Accept(data.Driver) {
			foreign[d.resolved] = data
			continue
		}
		d.place, _ = v.placeOf(d.resolved)
		found = append(found, d)
	}
	v.foreign = foreign
	return found
}

// apply gives each record its line of the table.
func (v *Volumes) apply(stacks []mount.Stack) {
	tops := make(map[*record]*mount.Stack, len(v.records))
	subPaths := map[*record][]mount.Stack{}
	v.owners = make(map[uint64]*tracked, len(v.owners))
	for i := range stacks {
		s := &stacks[i]
		r := v.records[s.Path]
		if r != nil {
			tops[r] = s
		} else if p, ok := v.placeOf(s.Path); ok && p.kind == subPathBind {
			if r = v.records[v.resolvedDir+"/pods"+p.targetSuffix()]; r != nil {
				subPaths[r] = append(subPaths[r], *s)
			}
		}
		if owner, seen := v.owners[s.Device]; r != nil && (!seen || owner == r.volume) {
			v.owners[s.Device] = r.volume
		} else {
			v.owners[s.Device] = nil
		}
	}
	for _, r := range v.records {
		if r.update(tops[r], subPaths[r]) {
			r.volume.changed = true
			v.wake(r.volume)
		}
		// An ext4 that turns read-only changes its line, and the kernel counts no change.
		v.rescan = v.rescan || r.entry.BlockBacked()
	}
}

// update takes the path's top mount, or nil, and reports whether anything is new.
func (r *record) update(top *mount.Stack, subPaths []mount.Stack) (changed bool) {
	if !slices.Equal(r.subPaths, subPaths) {
		for i := range subPaths {
			subPaths[i].Entry = subPaths[i].Copy()
		}
		r.subPaths, changed = subPaths, true
	}
	if top == nil {
		changed = changed || r.mounted
		r.mounted = false
		return changed
	}
	if r.mounted && r.entry == *top {
		return changed
	}
	if last := r.genuine(); last.Type != "" && last.Device != top.Device {
		r.former, r.replaced = last, true
	}
	if !r.mounted || r.entry.Device != top.Device {
		r.verdict = verdict{}
	}
	r.entry, r.mounted = mount.Stack{Entry: top.Copy(), Layers: top.Layers}, true
	_, placeholder := top.Placeholder()
	_, bare := r.belowBareStaging(top.Entry)
	r.standIn = placeholder || (bare && r.kind == Target)
	return true
}
