package watcher

import "slices"

// HintKind says which source gave a Hint.
type HintKind int

// The kinds of Hint.
const (
	// Poll says to look at everything. It is the first hint, once the watches
	// are set, and comes again on each tick and whenever events may have been lost.
	Poll HintKind = iota
	// PathChanged says that something was made, removed or replaced at Path.
	PathChanged
	// MountsChanged says that the mount table has changed.
	MountsChanged
	// ContainersChanged says that a container may have started.
	ContainersChanged
	// FUSEClosed says that a FUSE daemon may have ended; see Hint.Concerns.
	FUSEClosed
)

// Hint says where to look. It never says what will be found there.
type Hint struct {
	Kind HintKind
	// Path is set for PathChanged. It is an entry of a watched directory, or
	// the directory itself, as Options.Dirs spells it.
	Path string

	// A FUSEClosed hint is about the listed devices, or about all but those. They are in order.
	devices []uint64
	allBut  bool
}

// Concerns reports whether a FUSEClosed hint may be about the filesystem with this device number.
func (h Hint) Concerns(device uint64) bool {
	_, listed := slices.BinarySearch(h.devices, device)
	return listed != h.allBut
}
