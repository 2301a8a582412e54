package volume

// Bind is a copy of a target path's mount: in a container, or the one that
// kubelet keeps on the host for a subPath. A remount of the target path reaches
// neither. A Bind says all that is needed to make the copy again.
type Bind struct {
	Pod       string    `json:"pod"`
	Container Container `json:"container,omitzero"`
	Placement
	Origin
	// Type is the volume's filesystem type, and Device the filesystem that the bind holds.
	Type   string `json:"type"`
	Device uint64 `json:"device"`
	// MountID is the kernel's number for the mount.
	MountID int `json:"mountID,omitempty"`
	// Verified is true if the target path has been seen on the same filesystem, so that this is no look-alike.
	Verified bool `json:"verified,omitempty"`
	// Layers counts the mounts piled at the path.
	Layers int `json:"layers"`
	// Nested holds the mounts below this one, parents first, as they were when it last worked.
	Nested []Nested `json:"nested,omitempty"`
	// Enclosed is true if the way to the path leads through another volume.
	Enclosed bool `json:"enclosed,omitempty"`
	// Bare is true if it holds the node's directory, bound while nothing was mounted there.
	Bare bool `json:"-"`
	// Dead is true if what it holds can take no more writes to the volume, so that none can be pending.
	Dead bool `json:"-"`
	// Ambiguous is true if it could as well be a copy of another of the pod's volumes.
	Ambiguous bool `json:"ambiguous,omitempty"`

	// Health has the reason StaleBind when the target path is well and this is not.
	Health `json:"-"`
}

// Container is a mount namespace of a pod. The zero value stands for the host.
type Container struct {
	ID string `json:"id"`
	// Namespace is the inode number of the mount namespace.
	Namespace uint64 `json:"namespace"`
	PIDs      []int  `json:"pids"`
}

// Placement says where and how something is mounted.
type Placement struct {
	Path string `json:"path"`
	// Options are as in the mount table, such as "ro,nosuid,relatime".
	Options string `json:"options"`
	// Propagation is "private", "slave" or "shared".
	Propagation string `json:"propagation"`
}

// Origin is a place in a volume.
type Origin struct {
	// Target is the pod's target path.
	Target string `json:"target"`
	// SubPath is "." for the volume's root. The pod's author chose it.
	SubPath string `json:"subPath"`
}

// Nested is a mount below a Bind. The kernel drops it at the first lookup after
// the volume dies, so it is noted beforehand and made again from its source.
type Nested struct {
	Placement
	// Origin is set if the source is a CSI volume. Any other is the directory
	// Subtree of the filesystem Device.
	Origin  Origin `json:"origin,omitzero"`
	Device  uint64 `json:"device"`
	Subtree string `json:"subtree"`
}

// Same reports whether both are the same place in the same container, whatever each found there.
func (b Bind) Same(other Bind) bool {
	return b.Container.ID == other.Container.ID && b.Path == other.Path
}
