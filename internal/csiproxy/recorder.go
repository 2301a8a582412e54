package csiproxy

import (
	"cmp"
	"fmt"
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
	// damaged holds the files that could not be read. They are never written or removed.
	damaged            map[string]bool
	warned, unwritable bool
}

func newRecorder(stateDir string, events event.Sink) (*recorder, error) {
	inMemory, err := statefile.InMemory(stateDir)
	return &recorder{
		stateDir: stateDir, inMemory: inMemory, events: events,
		volumes: map[registry.VolumeID]map[string]recorded{}, damaged: map[string]bool{},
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
	for _, path := range statefile.List(filepath.Dir(sample)) {
		if owner(path) != owner(sample) {
			continue
		}
		file, err := statefile.Read[recordFile](path, recordsVersion)
		if err == nil && r.path(file.Volume) != path {
			err = statefile.Damaged(path)
		}
		if err != nil {
			r.damaged[path] = true
			r.events.Emit(event.StateFailed{Path: path, Error: err.Error()})
			continue
		}
		r.volumes[file.Volume] = file.Paths
		for mountPath, call := range file.Paths {
			if (registry.Mount{Path: mountPath}).Abandoned() { // torn down while kubelet bypassed the proxy
				delete(file.Paths, mountPath)
				r.store(file.Volume)
			} else if call.Mounted {
				mounted = append(mounted, registry.Call{Volume: file.Volume, Kind: call.Kind, Path: mountPath})
			}
		}
	}
	return mounted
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
	if _, known := r.volumes[id][path]; known {
		delete(r.volumes[id], path)
		r.store(id)
	}
}

// store writes a volume's file. A failure costs only what a restart would have kept.
func (r *recorder) store(id registry.VolumeID) {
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
	if len(file.Paths) == 0 {
		delete(r.volumes, id)
	}
	var err error
	switch path := r.path(id); {
	case r.damage(path) != nil:
		return
	case len(file.Paths) == 0:
		err = statefile.Remove(path)
	default:
		err = statefile.Write(path, recordsVersion, file)
	}
	if err != nil && !r.unwritable {
		r.events.Emit(event.StateFailed{Path: r.path(id), Error: err.Error() + "; requests stay in memory, and will not survive a restart"})
	}
	r.unwritable = err != nil
}

// damage returns what is wrong with a file, until an operator removes it.
func (r *recorder) damage(path string) error {
	if !r.damaged[path] {
		return nil
	}
	if statefile.Exists(path) {
		_, err := statefile.Read[recordFile](path, recordsVersion)
		return cmp.Or(err, statefile.Damaged(path))
	}
	delete(r.damaged, path)
	return nil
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
	if err := r.damage(r.path(id)); err != nil {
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
