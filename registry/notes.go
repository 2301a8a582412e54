package registry

import (
	"path/filepath"
	"reflect"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	notesKind    = "containers"
	notesVersion = 1
)

// storedNotes is the file of a volume's binds. After a restart it says which
// volume a dead mount in a container belongs to, and what was nested in it.
// Only the holder of the volume's turn uses it.
type storedNotes struct {
	loaded bool
	binds  []Bind
	// waiting holds those whose target path is not in the inventory yet, as after a crash that left it bare.
	waiting []Bind
	// unreadable is set while the file is damaged, and unwritable after a failed write.
	unreadable error
	unwritable bool
}

func (v *Volumes) loadNotes(vol *tracked) {
	notes := &vol.notes
	if !notes.loaded && v.opts.StateDir != "" {
		path := vol.id.StatePath(v.opts.StateDir, notesKind)
		binds, err := statefile.Read[[]Bind](path, notesVersion)
		if err != nil && notes.unreadable == nil {
			v.opts.Events.Emit(event.StateFailed{Path: path, Error: err.Error()})
		}
		notes.binds, notes.waiting, notes.loaded, notes.unreadable = binds, slices.Clone(binds), err == nil, err
	}
	notes.waiting = slices.DeleteFunc(notes.waiting, func(b Bind) bool { return Mount{Path: b.Target}.Abandoned() })

	v.mu.Lock()
	defer v.mu.Unlock()
	notes.waiting = slices.DeleteFunc(notes.waiting, func(bind Bind) bool {
		i := slices.IndexFunc(vol.records, func(r *record) bool { return r.path == bind.Target })
		if i >= 0 {
			vol.records[i].binds = append(slices.Clip(vol.records[i].binds), bind)
		}
		return i >= 0
	})
}

func (v *Volumes) storeNotes(vol *tracked, current Volume) {
	notes := &vol.notes
	// One look changes nothing, not even the state directory.
	if !notes.loaded || !v.isRunning() {
		return
	}
	var binds []Bind
	for _, bind := range slices.Concat(current.Binds, notes.waiting) {
		bind.Health, bind.Container.PIDs, bind.Dead, bind.Bare = Health{}, nil, false, false
		binds = append(binds, bind)
	}
	if reflect.DeepEqual(binds, notes.binds) {
		return
	}
	path := vol.id.StatePath(v.opts.StateDir, notesKind)
	var err error
	if binds == nil {
		err = statefile.Remove(path)
	} else {
		err = statefile.Write(path, notesVersion, binds)
	}
	if err == nil {
		notes.binds = binds
	} else if !notes.unwritable {
		v.opts.Events.Emit(event.StateFailed{Path: path, Error: err.Error()})
	}
	notes.unwritable = err != nil
}

// recall goes through the notes of an earlier run. A target path that a container
// had, and that kubelet has not given up, is the volume's even if its mount has
// vanished meanwhile. The files of volumes that have left are removed.
func (v *Volumes) recall() {
	if v.opts.StateDir == "" {
		return
	}
	dir := filepath.Join(v.opts.StateDir, notesKind)
	paths, err := statefile.List(dir)
	if err != nil { // each volume that is found still reads its own
		v.opts.Events.Emit(event.StateFailed{Path: dir, Error: err.Error()})
	}
	for _, path := range paths {
		binds, err := statefile.Read[[]Bind](path, notesVersion)
		if err != nil {
			continue
		}
		if binds = slices.DeleteFunc(binds, func(b Bind) bool { return Mount{Path: b.Target}.Abandoned() }); len(binds) == 0 {
			_ = statefile.Remove(path) // it costs a few bytes until the next boot
		}
		for _, bind := range binds {
			v.recallTarget(bind)
		}
	}
}

func (v *Volumes) recallTarget(bind Bind) {
	resolved := mount.Resolve(bind.Target)
	p, inLayout := v.placeOf(resolved)
	data, errData := kubeletdir.ReadData(resolved)
	if point, err := mount.Stat(resolved); err != nil || point.Mounted || !inLayout || errData != nil || (v.opts.Accept != nil && !v.opts.Accept(data.Driver)) {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.records[resolved] == nil {
		r := v.add(VolumeID{Driver: data.Driver, Handle: data.Handle}, p, bind.Target, resolved)
		// Enough to say that it was mounted. Only volumes that are not block-backed have notes.
		r.ephemeral, r.entry.Type = data.Ephemeral(), bind.Type
	}
}

func (v *Volumes) isRunning() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.running != nil
}
