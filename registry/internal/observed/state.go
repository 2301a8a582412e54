package observed

// State is where a path is in its life.
type State int

// The states.
const (
	// Requested: a call has named the path, and no mount has been seen there.
	Requested State = iota
	// Discovered: the path has been seen mounted. Nobody has said that it must stay so.
	Discovered
	// Published: a stage or publish has left it mounted, and it must stay so.
	Published
	// Unpublishing: an unpublish or unstage has begun, and may have failed.
	Unpublishing
)

// Change is something that happens to a path.
type Change int

// The changes.
const (
	MountSeen Change = iota
	PublishSucceeded
	UnpublishBegan
)

// After returns the state that follows. There is no other way from one state to the next.
func (s State) After(c Change) State {
	switch {
	case c == PublishSucceeded:
		return Published
	case c == UnpublishBegan:
		return Unpublishing
	case s == Requested:
		return Discovered
	default:
		return s
	}
}
