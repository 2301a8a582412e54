package requests

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	recordsKind    = "requests"
	recordsVersion = 1
)

// recordFile is the stored form of one volume's requests.
type recordFile struct {
	Volume volume.ID         `json:"volume"`
	Paths  map[string]Record `json:"paths"`
}

// Record is the last successful call for one path.
type Record struct {
	Kind volume.MountKind `json:"kind"`
	// Request is in protobuf's wire format, so that fields unknown to this release
	// survive. It is left out for a raw block volume, and for secrets off tmpfs.
	Request []byte `json:"request,omitempty"`
	Block   bool   `json:"block,omitempty"`
	// Mounted is true if the call left a mount at the path.
	Mounted bool `json:"mounted,omitempty"`
	// At is when the driver answered. It is zero in the files of a release that did not note that.
	At time.Time `json:"at,omitzero"`

	// Secret is true if Request holds one.
	Secret bool `json:"-"`
}

func (r *Recorder) path(id volume.ID) string { return id.StatePath(r.stateDir, recordsKind) }

// Restore loads a driver's files, and returns the calls whose mounts should still be there.
func (r *Recorder) Restore(driver string) (mounted []registry.Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A file's name is the driver's, then a digest of the handle, then ".json".
	owner := func(path string) string {
		stem := strings.TrimSuffix(path, ".json")
		return strings.TrimSuffix(stem, filepath.Ext(stem))
	}
	sample := r.path(volume.ID{Driver: driver})
	paths, err := statefile.List(filepath.Dir(sample))
	if err != nil { // each volume's file is still read before it is used
		r.events.Emit(event.StateFailed{Path: filepath.Dir(sample), Error: err.Error()})
	}
	for _, path := range paths {
		if owner(path) != owner(sample) {
			continue
		}
		id, err := r.merge(path)
		if err != nil {
			r.events.Emit(event.StateFailed{Path: path, Error: err.Error()})
			continue
		}
		for mountPath, call := range r.volumes[id] {
			if call.Mounted {
				mounted = append(mounted, registry.Call{Volume: id, Kind: call.Kind, Path: mountPath})
			}
		}
	}
	return mounted
}

// merge takes in a file's calls, except where memory knows better, and brings the file up to date.
func (r *Recorder) merge(path string) (volume.ID, error) {
	file, err := statefile.Read[recordFile](path, recordsVersion)
	if err == nil && r.path(file.Volume) != path {
		err = statefile.Damaged(path)
	}
	if err != nil {
		return file.Volume, err
	}
	id, calls := file.Volume, map[string]Record{}
	for mountPath, call := range file.Paths {
		// One that is abandoned was torn down while kubelet bypassed the proxy.
		if !slices.Contains(r.forgotten[id], mountPath) && !(volume.Mount{Path: mountPath}).Abandoned() {
			calls[mountPath] = call
		}
	}
	outdated := len(calls) == 0 || len(calls) < len(file.Paths) || len(r.volumes[id]) > 0
	maps.Copy(calls, r.volumes[id])
	r.volumes[id], r.loaded[id] = calls, true
	if delete(r.forgotten, id); outdated {
		r.store(id)
	}
	return id, nil
}

// load tries a volume's file again for as long as it is there and has not been
// read: the trouble may pass, or an operator may correct or remove it.
func (r *Recorder) load(id volume.ID) error {
	if r.loaded[id] || !statefile.Exists(r.path(id)) {
		delete(r.forgotten, id)
		return nil
	}
	_, err := r.merge(r.path(id))
	return err
}

// store writes a volume's file. A failure costs only what a restart would have kept.
func (r *Recorder) store(id volume.ID) {
	err := r.load(id)
	file := recordFile{Volume: id, Paths: map[string]Record{}}
	for path, call := range r.volumes[id] {
		if call.Secret && !r.inMemory {
			call.Request = nil
			if !r.warned {
				r.warned = true
				r.events.Emit(event.SecretsNotStored{Path: r.stateDir})
			}
		}
		file.Paths[path] = call
	}
	switch {
	case err != nil:
	case len(file.Paths) == 0:
		err = statefile.Remove(r.path(id))
	default:
		r.loaded[id], err = true, statefile.Write(r.path(id), recordsVersion, file)
	}
	if len(file.Paths) == 0 {
		delete(r.volumes, id)
		delete(r.loaded, id)
	}
	if err != nil && !r.unwritable {
		r.events.Emit(event.StateFailed{Path: r.path(id), Error: err.Error() + "; requests stay in memory, and will not survive a restart"})
	}
	r.unwritable = err != nil
}
