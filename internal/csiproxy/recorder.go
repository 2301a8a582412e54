package csiproxy

import (
	"fmt"
	"slices"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// recorder keeps the requests in memory and in the state directory.
type recorder struct {
	stateDir string
	inMemory bool // whether the state directory is
	events   event.Sink

	mu      sync.Mutex
	volumes map[registry.VolumeID]map[string]recorded
	// loaded holds the volumes whose file has been read. No other's is written or removed.
	loaded map[registry.VolumeID]bool
	// forgotten holds the paths that were torn down while their file could not be read.
	forgotten          map[registry.VolumeID][]string
	warned, unwritable bool
}

func newRecorder(stateDir string, events event.Sink) (*recorder, error) {
	inMemory, err := statefile.InMemory(stateDir)
	return &recorder{
		stateDir: stateDir, inMemory: inMemory, events: events,
		volumes: map[registry.VolumeID]map[string]recorded{}, loaded: map[registry.VolumeID]bool{}, forgotten: map[registry.VolumeID][]string{},
	}, err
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
	if r.load(id) != nil && !slices.Contains(r.forgotten[id], path) {
		r.forgotten[id] = append(r.forgotten[id], path)
	}
	if _, known := r.volumes[id][path]; known {
		delete(r.volumes[id], path)
		r.store(id)
	}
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
