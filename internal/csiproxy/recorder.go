package csiproxy

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/statefile"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	recordsKind    = "requests"
	recordsVersion = 1
)

// recordFile is the stored form of one volume's requests.
type recordFile struct {
	Volume registry.VolumeID   `json:"volume"`
	Paths  map[string]recorded `json:"paths"`
}

// recorded is the last successful call for one path.
type recorded struct {
	Kind registry.MountKind `json:"kind"`
	// Request is in protobuf's wire format, so that fields unknown to this release
	// survive. It is left out for a raw block volume, and for secrets off tmpfs.
	Request []byte `json:"request,omitempty"`
	Block   bool   `json:"block,omitempty"`
	// Mounted is true if the call left a mount at the path.
	Mounted bool `json:"mounted,omitempty"`

	secret bool
}

// recorder keeps the requests in memory and in the state directory.
type recorder struct {
	stateDir string
	inMemory bool // whether the state directory is
	events   event.Sink

	mu      sync.Mutex
	volumes map[registry.VolumeID]map[string]recorded
	// loaded holds the volumes whose file has been read. No other's is written or removed.
	loaded             map[registry.VolumeID]bool
	warned, unwritable bool
}

func newRecorder(stateDir string, events event.Sink) (*recorder, error) {
	inMemory, err := statefile.InMemory(stateDir)
	return &recorder{
		stateDir: stateDir, inMemory: inMemory, events: events,
		volumes: map[registry.VolumeID]map[string]recorded{}, loaded: map[registry.VolumeID]bool{},
	}, err
}

func (r *recorder) path(id registry.VolumeID) string { return id.StatePath(r.stateDir, recordsKind) }

// restore loads a driver's files, and returns the calls whose mounts should still be there.
func (r *recorder) restore(driver string) (mounted []registry.Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A file's name is the driver's, then a digest of the handle, then ".json".
	owner := func(path string) string {
		stem := strings.TrimSuffix(path, ".json")
		return strings.TrimSuffix(stem, filepath.Ext(stem))
	}
	sample := r.path(registry.VolumeID{Driver: driver})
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
		if len(r.volumes[id]) == 0 {
			r.store(id)
		}
	}
	return mounted
}

// merge takes in a file's calls, except where memory has a later one.
func (r *recorder) merge(path string) (registry.VolumeID, error) {
	file, err := statefile.Read[recordFile](path, recordsVersion)
	if err == nil && r.path(file.Volume) != path {
		err = statefile.Damaged(path)
	}
	if err != nil {
		return file.Volume, err
	}
	calls := map[string]recorded{}
	for mountPath, call := range file.Paths {
		if !(registry.Mount{Path: mountPath}).Abandoned() { // or else it was torn down while kubelet bypassed the proxy
			calls[mountPath] = call
		}
	}
	maps.Copy(calls, r.volumes[file.Volume])
	r.volumes[file.Volume], r.loaded[file.Volume] = calls, true
	return file.Volume, nil
}

// load tries a volume's file again for as long as it is there and has not been
// read: the trouble may pass, or an operator may mend or remove it.
func (r *recorder) load(id registry.VolumeID) (err error) {
	if !r.loaded[id] && statefile.Exists(r.path(id)) {
		_, err = r.merge(r.path(id))
	}
	return err
}

func (r *recorder) remember(id registry.VolumeID, path string, call recorded) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.volumes[id] == nil {
		r.volumes[id] = map[string]recorded{}
	}
	r.volumes[id][path] = call
	r.store(id)
}

func (r *recorder) forget(id registry.VolumeID, path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.load(id) // a later merge leaves out a path that kubelet is done with
	if _, known := r.volumes[id][path]; known {
		delete(r.volumes[id], path)
		r.store(id)
	}
}

// store writes a volume's file. A failure costs only what a restart would have kept.
func (r *recorder) store(id registry.VolumeID) {
	err := r.load(id)
	file := recordFile{Volume: id, Paths: map[string]recorded{}}
	for path, call := range r.volumes[id] {
		if call.secret && !r.inMemory {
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

// knows reports whether kubelet has staged or published the volume, at path if that is given.
func (r *recorder) knows(id registry.VolumeID, path string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, known := r.volumes[id][path]
	return known || (path == "" && len(r.volumes[id]) > 0)
}

func (r *recorder) requests(id registry.VolumeID) (registry.Requests, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.load(id); err != nil {
		return registry.Requests{}, fmt.Errorf("%w: %w", registry.ErrStateUnusable, err)
	}
	requests := registry.Requests{Publish: map[string]*csi.NodePublishVolumeRequest{}}
	lost := fmt.Errorf("%w: it held secrets, which were lost in a restart because %s is not on tmpfs", registry.ErrNoRequest, r.stateDir)
	whyNone := fmt.Errorf("%w: the volume was mounted before the proxy was in front of its driver", registry.ErrNoRequest)
	for path, call := range r.volumes[id] {
		var message proto.Message
		switch {
		case call.Request == nil && call.Kind == registry.Staging:
			return registry.Requests{}, lost
		case call.Request == nil:
			whyNone = lost
			continue
		case call.Kind == registry.Staging:
			requests.Stage = &csi.NodeStageVolumeRequest{}
			message = requests.Stage
		default:
			requests.Publish[path] = &csi.NodePublishVolumeRequest{}
			message = requests.Publish[path]
		}
		if proto.Unmarshal(call.Request, message) != nil {
			return registry.Requests{}, fmt.Errorf("%w: %w", registry.ErrStateUnusable, statefile.Damaged(r.path(id)))
		}
	}
	if len(requests.Publish) == 0 {
		return registry.Requests{}, whyNone
	}
	return requests, nil
}
