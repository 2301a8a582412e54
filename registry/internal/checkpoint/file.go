package checkpoint

import (
	"path/filepath"
	"reflect"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// version is that of all the files.
const version = 1

// entry is an item of a file. Each is about one target path.
type entry interface {
	volume.Bind | podEntry | outageEntry
}

// kind describes one of the files.
type kind[E entry] struct {
	dir    string
	target func(E) string
}

// file is one volume's file of a kind.
type file[E entry] struct {
	stored []E
	// waiting holds the entries whose target path is not in the inventory yet, as after a crash that left it unmounted.
	waiting []E
	loaded  bool
	// unreadable is set while the file is damaged, and unwritable after a failed write.
	unreadable error
	unwritable bool
}

func (k kind[E]) abandoned(e E) bool { return volume.Mount{Path: k.target(e)}.Abandoned() }

// load reads the file until that has worked once.
func (f *file[E]) load(k kind[E], c *Checkpoint) {
	if !f.loaded {
		path := c.Volume.StatePath(c.StateDir, k.dir)
		entries, err := statefile.Read[[]E](path, version)
		if err != nil && f.unreadable == nil {
			c.Events.Emit(event.StateFailed{Path: path, Error: err.Error()})
		}
		f.stored, f.waiting, f.loaded, f.unreadable = entries, slices.Clone(entries), err == nil, err
	}
	f.waiting = slices.DeleteFunc(f.waiting, k.abandoned)
}

// take returns the entries about a target path, once.
func (f *file[E]) take(k kind[E], target string) (taken []E) {
	f.waiting = slices.DeleteFunc(f.waiting, func(e E) bool {
		if k.target(e) == target {
			taken = append(taken, e)
		}
		return k.target(e) == target
	})
	return taken
}

// save leaves a file that could not be read as it is.
func (f *file[E]) save(k kind[E], c *Checkpoint, entries []E) {
	if entries = append(entries, f.waiting...); !f.loaded || reflect.DeepEqual(entries, f.stored) {
		return
	}
	path := c.Volume.StatePath(c.StateDir, k.dir)
	var err error
	if entries == nil {
		err = statefile.Remove(path)
	} else {
		err = statefile.Write(path, version, entries)
	}
	if err == nil {
		f.stored = slices.Clone(entries) // without the room that appending has left
	} else if !f.unwritable {
		c.Events.Emit(event.StateFailed{Path: path, Error: err.Error()})
	}
	f.unwritable = err != nil
}

// sweep returns every volume's entries that kubelet has not given up, and removes the files that have none.
func (k kind[E]) sweep(stateDir string, events event.Sink) (all []E) {
	dir := filepath.Join(stateDir, k.dir)
	paths, err := statefile.List(dir)
	if err != nil { // each volume that is found still reads its own
		events.Emit(event.StateFailed{Path: dir, Error: err.Error()})
	}
	for _, path := range paths {
		entries, err := statefile.Read[[]E](path, version)
		if entries = slices.DeleteFunc(entries, k.abandoned); err == nil && len(entries) == 0 {
			_ = statefile.Remove(path) // it costs a few bytes until the next boot
		}
		all = append(all, entries...)
	}
	return all
}
