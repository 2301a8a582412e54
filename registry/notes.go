package registry

import (
	"reflect"

	"github.com/csi-medic/csi-medic/internal/statefile"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	notesKind    = "containers"
	notesVersion = 1
)

// storedNotes is the file of a volume's binds that have nested mounts. All else
// can be read again after a restart, but those mounts vanish when the volume dies.
// Only the holder of the volume's turn uses it.
type storedNotes struct {
	loaded bool
	binds  []Bind
	// unreadable is set while the file is damaged, and unwritable after a failed write.
	unreadable error
	unwritable bool
}

func (v *Volumes) loadNotes(vol *volume) {
	notes := &vol.notes
	if notes.loaded || v.opts.StateDir == "" {
		return
	}
	path := vol.id.StatePath(v.opts.StateDir, notesKind)
	binds, err := statefile.Read[[]Bind](path, notesVersion)
	if err != nil && notes.unreadable == nil {
		v.opts.Events.Emit(event.StateFailed{Path: path, Error: err.Error()})
	}
	notes.binds, notes.loaded, notes.unreadable = binds, err == nil, err

	v.mu.Lock()
	defer v.mu.Unlock()
	for _, r := range vol.records {
		for _, bind := range binds {
			if _, noted := r.note(bind.key()); !noted && bind.Target == r.path {
				r.binds = append(r.binds, bind)
			}
		}
	}
}

func (v *Volumes) storeNotes(vol *volume, current Volume) {
	notes := &vol.notes
	// One look changes nothing, not even the state directory.
	if !notes.loaded || !v.isRunning() {
		return
	}
	var binds []Bind
	for _, bind := range current.Binds {
		if len(bind.Nested) > 0 {
			bind.Health, bind.Container.PIDs, bind.Dead, bind.Bare = Health{}, nil, false, false
			binds = append(binds, bind)
		}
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

func (v *Volumes) isRunning() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.running != nil
}
