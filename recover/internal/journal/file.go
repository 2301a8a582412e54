package journal

import (
	"path/filepath"
	"reflect"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	kind    = "repairs"
	version = 1
)

// File is a Journal and its place on disk. Without a state directory it lives in memory alone.
type File struct {
	Journal
	id       volume.ID
	stateDir string
	events   event.Sink
	stored   Journal
	failing  bool
}

// StateError says that the state directory cannot be used. A healer tells it apart, since no attempt has failed.
type StateError struct{ error }

// NewFile reads nothing yet.
func NewFile(id volume.ID, stateDir string, events event.Sink) *File {
	return &File{id: id, stateDir: stateDir, events: events}
}

// Load replaces the Journal by the stored one.
func (f *File) Load() error {
	if f.stateDir == "" {
		return nil
	}
	loaded, err := statefile.Read[Journal](f.path(), version)
	if err != nil {
		return f.Fail(err)
	}
	if loaded.Moved == nil { // written by a release that had one server for all paths
		for _, site := range loaded.Sites {
			loaded.Place(Placement{site, loaded.InUse})
		}
	}
	f.Journal, f.stored = loaded, loaded.clone()
	return nil
}

// Save must succeed before any step that the Journal speaks of.
func (f *File) Save() (err error) {
	if f.Volume = f.id; f.empty() {
		f.Journal = Journal{}
	}
	if f.stateDir == "" || reflect.DeepEqual(f.Journal, f.stored) {
		return nil
	}
	if f.empty() {
		err = statefile.Remove(f.path())
	} else {
		err = statefile.Write(f.path(), version, f.Journal)
	}
	if err != nil {
		return f.Fail(err)
	}
	f.stored, f.failing = f.clone(), false
	return nil
}

// Fail reports trouble with the state directory, once until a Save has worked, and returns it as a StateError.
func (f *File) Fail(err error) error {
	if !f.failing {
		f.events.Emit(event.StateFailed{Path: f.path(), Error: err.Error()})
	}
	f.failing = true
	return StateError{err}
}

func (f *File) path() string { return f.id.StatePath(f.stateDir, kind) }

// List returns the volumes that have a journal. A damaged one is met when its volume needs it.
func List(stateDir string, events event.Sink) (ids []volume.ID) {
	if stateDir == "" {
		return nil
	}
	dir := filepath.Join(stateDir, kind)
	paths, err := statefile.List(dir)
	if err != nil { // each volume that fails still reads its own
		events.Emit(event.StateFailed{Path: dir, Error: err.Error()})
	}
	for _, path := range paths {
		if j, err := statefile.Read[Journal](path, version); err == nil {
			ids = append(ids, j.Volume)
		}
	}
	return ids
}
