package app

import (
	"io"
	"io/fs"
	"syscall"
	"time"
)

// Op is a command. The methods of Client say what each does.
type Op string

// The commands.
const (
	OpRead          Op = "read"
	OpWrite         Op = "write"
	OpWriteUnsynced Op = "write-unsynced"
	OpStat          Op = "stat"
	OpChdir         Op = "chdir"
	OpChroot        Op = "chroot"
	OpMountOverlay  Op = "mount-overlay"
	OpFork          Op = "fork"
	OpAwaitRead     Op = "await-read"
	OpOpen          Op = "open"
	OpOpenWritable  Op = "open-writable"
	OpMap           Op = "map"
	OpReadHeld      Op = "read-held"
	OpWriteHeld     Op = "write-held"
	OpOpenAppending Op = "open-appending"
	OpOpenLocked    Op = "open-locked"
	OpSyncHeld      Op = "sync-held"
	OpListHeld      Op = "list-held"
	OpList          Op = "list"
	OpMkdir         Op = "mkdir"
	OpRename        Op = "rename"
	OpRemove        Op = "remove"
	OpSymlink       Op = "symlink"
	OpChmod         Op = "chmod"
	OpClose         Op = "close"
	OpStartWriter   Op = "start-writer"
	OpProgress      Op = "progress"
	OpStopWriter    Op = "stop-writer"
	OpStartReader   Op = "start-reader"
	OpReads         Op = "reads"
	OpStopReader    Op = "stop-reader"
	OpTrap          Op = "trap"
	OpTrapped       Op = "trapped"
)

// Request is a command. Held files, mappings, readers and writers are known by their path.
type Request struct {
	Op     Op
	Path   string
	Data   string         `json:",omitempty"`
	Period time.Duration  `json:",omitempty"` // a writer's or reader's pause, or the limit of a wait
	Way    Way            `json:",omitempty"`
	Signal syscall.Signal `json:",omitempty"`
}

// Reply is the result of a command.
type Reply struct {
	Errno    syscall.Errno    `json:",omitzero"`
	Data     string           `json:",omitzero"`
	Info     Info             `json:",omitzero"`
	PID      int              `json:",omitzero"`
	Progress Progress         `json:",omitzero"`
	Reads    Reads            `json:",omitzero"`
	Signals  []syscall.Signal `json:",omitzero"`
	At       time.Time        // when the command ended, to the nanosecond
}

// Info is what stat says of a file.
type Info struct {
	Mode   fs.FileMode
	Size   int64
	Device uint64
}

// Progress is how far a writer has got.
type Progress struct {
	Acknowledged int // records written and fsynced, counting from the first
	Failures     int // attempts that gave an error
}

// pipes joins two one-way streams.
type pipes struct {
	io.Reader
	io.WriteCloser
}
