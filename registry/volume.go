package registry

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// VolumeID names a volume on a node.
type VolumeID struct {
	Driver string `json:"driver"`
	Handle string `json:"handle"`
}

// StatePath returns where a file of this kind about the volume lies in the state directory.
func (id VolumeID) StatePath(stateDir, kind string) string {
	return filepath.Join(stateDir, kind, url.PathEscape(id.Driver)+"."+digest(id.Handle)+".json")
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// Health is what is wrong with a mount. Its zero value says that nothing is known to be.
type Health struct {
	Reason event.Reason
	Error  string
	// HungSince is when a probe that is still unanswered began.
	HungSince time.Time
}

// Faulty reports whether something is wrong.
func (h Health) Faulty() bool { return h.Reason != "" }

// Condition sums up a volume.
type Condition string

// The conditions.
const (
	// Unknown is a volume not yet probed, or one that has always refused the monitor.
	Unknown   Condition = "Unknown"
	Healthy   Condition = "Healthy"
	Unhealthy Condition = "Unhealthy"
)

// Volume is a volume as its last check found it. Its slices are shared: do not change them.
type Volume struct {
	ID        VolumeID
	Condition Condition
	// Since is when the condition last changed.
	Since time.Time
	// Health is the worst fault, while the volume is Unhealthy.
	Health
	// Outage names the open outage in events.
	Outage string
	// Mounts has the staging path first, then the target paths.
	Mounts []Mount
	Binds  []Bind
	// Usage is from the last probe that was answered, and ProbeTime from the last of all.
	Usage     watcher.Usage
	ProbeTime time.Duration
	// StateError is set while the stored notes on the volume's containers cannot be read.
	StateError error
	// Gone is true in the last report of a volume that has left the node.
	Gone bool
}

// MountKind says what a mount is to kubelet.
type MountKind string

// The kinds of mount.
const (
	Staging MountKind = "staging"
	Target  MountKind = "target"
)

// Mount is a staging path or a target path.
type Mount struct {
	Kind MountKind
	// Path is spelt as kubelet spells it.
	Path string
	// Pod is the pod of a target path.
	Pod Pod
	// Name is kubelet's name for the volume: that of the PersistentVolume, or for
	// an Ephemeral one, which is declared inline, that in the pod's spec.
	Name      string
	Ephemeral bool

	// These describe the mount at the path or, while there is none, the last one.
	Type        string
	Device      uint64
	BlockBacked bool
	// Server is the host and port of a network filesystem.
	Server string
	// Layers counts the mounts piled at the path.
	Layers int

	Health
}

// Label returns the label for a placeholder at the mount's path, by which the
// inventory knows it again in a container.
func (m Mount) Label() string { return digest(m.Path) }

// PodState is what is known of a pod's life.
type PodState int

// The states of a pod.
const (
	PodUnknown PodState = iota // there is nobody to ask
	PodRunning                 // or about to run
	PodLeaving                 // being deleted, finished or gone
)

// Pod is the user of a target path.
type Pod struct {
	UID   string
	State PodState
	// Names is filled in once the pod's mount has had a fault.
	Names
}

// Names are what people call a pod and its claim on a volume.
type Names struct {
	Namespace, Name, Claim string
}

// Pods returns the UIDs of the pods that use the volume.
func (v Volume) Pods() []string {
	return v.pods(func(Mount) bool { return true })
}

// AffectedPods returns the UIDs of the pods that the volume fails, or of all
// its pods if the fault is at the staging path alone.
func (v Volume) AffectedPods() []string {
	if pods := v.pods(func(m Mount) bool { return v.HealthAt(m.Path).Faulty() }); len(pods) > 0 {
		return pods
	}
	return v.Pods()
}

func (v Volume) pods(keep func(Mount) bool) []string {
	pods := []string{}
	for _, m := range v.Mounts {
		if m.Pod.UID != "" && keep(m) {
			pods = append(pods, m.Pod.UID)
		}
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// HealthAt returns the volume's health as the user of one path meets it, in its
// containers too. For a path that is not the volume's, it returns the worst.
func (v Volume) HealthAt(path string) Health {
	m, found := v.MountAt(path)
	if !found || v.Condition != Unhealthy {
		return v.Health
	}
	if m.Faulty() {
		return m.Health
	}
	for _, bind := range v.Binds {
		if bind.Target == path && bind.Faulty() {
			return bind.Health
		}
	}
	return Health{}
}

// MountAt returns the volume's mount at path.
func (v Volume) MountAt(path string) (Mount, bool) {
	i := slices.IndexFunc(v.Mounts, func(m Mount) bool { return m.Path == path })
	if i < 0 {
		return Mount{}, false
	}
	return v.Mounts[i], true
}

// Subject returns the keys of an event about this volume and these of its pods.
func (v Volume) Subject(pods []string) event.Volume {
	subject := event.Volume{Driver: v.ID.Driver, Handle: v.ID.Handle, Pods: pods, Reason: v.Reason, Outage: v.Outage}
	for _, m := range v.Mounts {
		if subject.Server == "" || (m.Faulty() && m.Server != "") {
			subject.Server = m.Server
		}
		if names := m.Pod.Names; names.Name != "" && slices.Contains(pods, m.Pod.UID) {
			subject.Namespaces = including(subject.Namespaces, names.Namespace)
			subject.PodNames = including(subject.PodNames, names.Namespace+"/"+names.Name)
			if names.Claim != "" {
				subject.Claims = including(subject.Claims, names.Namespace+"/"+names.Claim)
			}
		}
	}
	return subject
}

// including returns a sorted set with value in it.
func including(set []string, value string) []string {
	if i, found := slices.BinarySearch(set, value); !found {
		return slices.Insert(slices.Clone(set), i, value)
	}
	return set
}
