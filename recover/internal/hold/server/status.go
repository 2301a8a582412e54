package server

import (
	"slices"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// Phase is how far the holding of a connection has come.
type Phase int

// The phases. A connection goes back to Waiting when the next daemon dies too.
const (
	Taking   Phase = iota // its descriptor is being looked for
	Held                  // the daemon lives
	Orphaned              // the daemon is dead, and nothing reads the connection
	Waiting               // requests are read, and kept waiting
	Prepared              // the open files have been looked for in a new mount
	Serving               // requests are answered from that mount
	Ended
)

// Status is all that is told of a connection.
type Status struct {
	Phase Phase
	// Successor is the filesystem that requests are, or last were, answered from.
	Successor uint64
	// Cause says why it has ended. It is empty if nobody gets an error for it.
	Cause  event.Cause
	Detail string
	// Carried holds the dead daemon's nodes that go on working. Of the nodes that are numbered
	// from FirstOwn, all do except those in Lost. Both lists are sorted.
	Carried, Lost []uint64
	FirstOwn      uint64
}

// ownNodes is how many numbers there are for the nodes that the server makes.
const ownNodes = 1 << 40

// Carries reports whether a process that refers to this node can go on using it.
func (s Status) Carries(node uint64) bool {
	_, carried := slices.BinarySearch(s.Carried, node)
	_, lost := slices.BinarySearch(s.Lost, node)
	return s.Phase >= Waiting && s.Phase < Ended && (carried || (!lost && node-s.FirstOwn < ownNodes))
}
