package child

import (
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Op is what a Command asks for.
type Op int

// The commands, in the order of a connection's life. Each names the fields that it reads.
const (
	ping    Op = iota
	Take       // Path, and the Device and Owner of Filesystem
	Wait       // Filesystem, Root
	Prepare    // Path, Successor, and the Layout of Filesystem
	Resume
	LetGo // Cause, Detail
)

// Command is about one connection. It is answered only by a change of that connection's status.
type Command struct {
	Op Op
	// ID is chosen at Take, and is never 0.
	ID         uint64
	Filesystem server.Filesystem
	// Path is where the filesystem, or its Successor, is mounted.
	Path      string
	Successor uint64
	// Root is the monitor's descriptor of a mount of the filesystem.
	Root   int
	Cause  event.Cause
	Detail string
}

// Report is a connection's new status.
type Report struct {
	ID uint64
	server.Status
	// Daemon is a process that serves the filesystem, while it is Held. Exact is true if
	// it would be noticed when that process gave the descriptor's number to another connection.
	Daemon int
	Exact  bool
}
