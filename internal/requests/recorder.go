package requests

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Recorder keeps the requests in memory and in the state directory.
type Recorder struct {
	stateDir string
	inMemory bool // whether the state directory is
	events   event.Sink

	mu      sync.Mutex
	volumes map[volume.ID]map[string]Record
	// loaded holds the volumes whose file has been read. No other's is written or removed.
	loaded map[volume.ID]bool
	// forgotten holds the paths that were torn down while their file could not be read.
	forgotten          map[volume.ID][]string
	warned, unwritable bool
}

// NewRecorder returns an empty Recorder. Restore fills it from an earlier run.
func NewRecorder(stateDir string, events event.Sink) (*Recorder, error) {
	inMemory, err := statefile.InMemory(stateDir)
	return &Recorder{
		stateDir: stateDir, inMemory: inMemory, events: events,
		volumes: map[volume.ID]map[string]Record{}, loaded: map[volume.ID]bool{}, forgotten: map[volume.ID][]string{},
	}, err
}

// Remember keeps the last successful call for a path.
func (r *Recorder) Remember(id volume.ID, path string, call Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.volumes[id] == nil {
		r.volumes[id] = map[string]Record{}
	}
	call.At = time.Now()
	r.volumes[id][path] = call
	r.store(id)
}

// Forget drops the call for a path that is being torn down.
func (r *Recorder) Forget(id volume.ID, path string) {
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

// Knows reports whether kubelet has staged or published the volume, at path if that is given.
func (r *Recorder) Knows(id volume.ID, path string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, known := r.volumes[id][path]
	return known || (path == "" && len(r.volumes[id]) > 0)
}

// Requests returns the requests that mounted a volume, with the errors of a volume.RequestSource.
func (r *Recorder) Requests(id volume.ID) (volume.Requests, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.load(id); err != nil {
		return volume.Requests{}, fmt.Errorf("%w: %w", volume.ErrStateUnusable, err)
	}
	requests := volume.Requests{Publish: map[string]*csi.NodePublishVolumeRequest{}}
	lost := fmt.Errorf("%w: it held secrets, which were lost in a restart because %s is not on tmpfs", volume.ErrNoRequest, r.stateDir)
	whyNone := fmt.Errorf("%w: the volume was mounted before the proxy, or the embedded monitor, saw its driver's calls", volume.ErrNoRequest)
	for path, call := range r.volumes[id] {
		var message proto.Message
		switch {
		case call.Request == nil && call.Kind == volume.Staging:
			return volume.Requests{}, lost
		case call.Request == nil:
			whyNone = lost
			continue
		case call.Kind == volume.Staging:
			requests.Stage = &csi.NodeStageVolumeRequest{}
			message = requests.Stage
		default:
			requests.Publish[path] = &csi.NodePublishVolumeRequest{}
			message = requests.Publish[path]
		}
		if proto.Unmarshal(call.Request, message) != nil {
			return volume.Requests{}, fmt.Errorf("%w: %w", volume.ErrStateUnusable, statefile.Damaged(r.path(id)))
		}
	}
	if len(requests.Publish) == 0 {
		return volume.Requests{}, whyNone
	}
	shareLatestSecrets(requests, r.volumes[id])
	return requests, nil
}

// shareLatestSecrets gives all the pods of a PersistentVolume the secrets that the driver accepted last.
// They come from one Secret, whose value may have changed since the older pods were published.
func shareLatestSecrets(requests volume.Requests, calls map[string]Record) {
	latest := map[string]string{} // paths, by the PersistentVolume's name
	for path := range requests.Publish {
		if place, ok := kubeletdir.ParseTarget(path); ok && calls[path].At.After(calls[latest[place.Name]].At) {
			latest[place.Name] = path
		}
	}
	for path, publish := range requests.Publish {
		if place, ok := kubeletdir.ParseTarget(path); ok && latest[place.Name] != "" {
			publish.Secrets = requests.Publish[latest[place.Name]].GetSecrets()
		}
	}
}
