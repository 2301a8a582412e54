package recover

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The values that Options takes for a field left at zero.
const (
	DefaultHangGrace   = 2 * time.Minute
	DefaultStallAfter  = 5 * time.Minute
	DefaultCallTimeout = 30 * time.Second
	DefaultMountWait   = 10 * time.Second
	DefaultParallel    = 8
)

// Options says what a Healer may repair, and with what.
type Options struct {
	// Heals reports whether a driver's volumes may be repaired. If nil, none may.
	Heals func(driver string) bool
	// Mounter is how volumes are mounted again. If nil, only binds are replaced.
	Mounter MounterFunc
	// Policy is asked before each decision.
	Policy func() Policy
	// StateDir holds the journals that carry a repair across a crash, and the
	// locks that allow one healer for a driver on a node. Without it there are neither.
	StateDir string

	// HangGrace is how long a hang lasts before any repair.
	HangGrace time.Duration
	// StallAfter is when an outage is announced as stalled.
	StallAfter time.Duration
	// CallTimeout bounds each call to the Mounter.
	CallTimeout time.Duration
	// MountWait is how long a mount is waited for when a call has answered OK without one.
	MountWait time.Duration
	// Parallel bounds one driver's repairs under way. Those of hung mounts are counted apart.
	Parallel int

	// These three can wait for a hung server, with a thread that cannot always be killed. A program that
	// must be able to exit has another process make them. If they are nil, this process does.
	//
	// Release closes descriptors of replaced mounts, and returns at once. OpenBeneath opens a path below dir with
	// O_PATH, following no link. DeviceOf returns the device number of a file.
	Release     func([]*os.File)
	OpenBeneath func(ctx context.Context, dir *os.File, unsafePath string) (*os.File, error)
	DeviceOf    func(ctx context.Context, file *os.File) (uint64, error)

	Events event.Sink
}

func (opts Options) withDefaults() Options {
	opts.HangGrace = cmp.Or(opts.HangGrace, DefaultHangGrace)
	opts.StallAfter = cmp.Or(opts.StallAfter, DefaultStallAfter)
	opts.CallTimeout = cmp.Or(opts.CallTimeout, DefaultCallTimeout)
	opts.MountWait = cmp.Or(opts.MountWait, DefaultMountWait)
	opts.Parallel = cmp.Or(opts.Parallel, DefaultParallel)
	if opts.Heals == nil {
		opts.Heals = func(string) bool { return false }
	}
	if opts.Policy == nil {
		opts.Policy = func() Policy { return Policy{} }
	}
	if opts.Release == nil {
		opts.Release = closeAside
	}
	if opts.OpenBeneath == nil {
		opts.OpenBeneath = func(_ context.Context, dir *os.File, path string) (*os.File, error) {
			return mount.OpenBeneath(dir, path)
		}
	}
	if opts.DeviceOf == nil {
		opts.DeviceOf = func(_ context.Context, file *os.File) (uint64, error) { return mount.DeviceOf(file) }
	}
	return opts
}

func closeAside(files []*os.File) {
	go func() {
		for _, file := range files {
			_ = file.Close()
		}
	}()
}
