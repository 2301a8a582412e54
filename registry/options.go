package registry

import (
	"context"
	"time"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// DefaultReopenGrace is used where VolumeOptions.ReopenGrace is zero.
const DefaultReopenGrace = 30 * time.Second

// VolumeOptions says which volumes to follow, and how. Every field may be left out.
type VolumeOptions struct {
	// KubeletDir is searched for volumes. Without it there are only those given to Expect and Begin.
	// A path's containers are found in either case, if it is in kubelet's layout.
	KubeletDir string
	// Accept limits the search to some drivers.
	Accept func(driver string) bool
	// StateDir keeps what is known of containers and pods across restarts.
	StateDir string

	PollInterval time.Duration
	PollOnly     bool
	Probe        watcher.ProbeFunc
	ProbeTimeout time.Duration
	// ProbeFile returns the path, within a driver's volumes, of a file that each probe also reads. It may return "".
	ProbeFile func(driver string) string
	// ReopenGrace is how long a pod may keep files open on a replaced mount before it needs a restart.
	ReopenGrace time.Duration

	// PodState says what the API server knows of a pod. It must not block.
	PodState func(uid string) volume.PodState
	// PodStarted says when the pod's oldest container started, or zero unless all of them run. It must not block.
	PodStarted func(uid string) time.Time
	// IgnoresOpenFiles says whether a pod's application copes with files on a replaced mount. It must not block.
	IgnoresOpenFiles func(uid string) bool
	// Describe names the pod and claim of a target path that has a fault.
	Describe func(ctx context.Context, target volume.Mount) volume.Names

	Events event.Sink
}
