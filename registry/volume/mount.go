package volume

import (
	"os"
	"path/filepath"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
)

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
	// Layers counts the mounts piled at the path. Stacked is true if they come from more than one call.
	Layers  int
	Stacked bool
	// Linked is true if the path is a symbolic link into a mount that lies elsewhere.
	Linked bool
	// StagedAt is the directory below the staging path of which a target path is a
	// bind, mostly ".". It is empty if the path is not known to be such a bind.
	StagedAt string
	// ReadOnly is true if this mount refuses writes although its filesystem takes them.
	ReadOnly bool
	// Unmounting is true once an unpublish or unstage has begun. The path is listed until its mount is gone.
	Unmounting bool
	// Empty is true for a tmpfs that holds no file.
	Empty bool
	// Unknown is true if the path has not been probed yet, or cannot be.
	Unknown bool

	Health
}

// Label returns the label for a placeholder at the mount's path, by which the
// inventory knows it again in a container.
func (m Mount) Label() string { return digest(m.Path) }

// Abandoned reports whether kubelet is done with the path: it has removed the
// file beside it or, outside its directory, the directory above it is gone.
func (m Mount) Abandoned() bool {
	witness := filepath.Dir(m.Path)
	if m.Name != "" || filepath.Base(m.Path) == "globalmount" {
		witness = kubeletdir.DataPath(m.Path)
	}
	_, err := os.Lstat(witness)
	return os.IsNotExist(err)
}
