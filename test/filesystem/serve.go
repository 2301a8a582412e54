package filesystem

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/control"
)

// Config says what a daemon serves, and where.
type Config struct {
	Backing  string // holds the data
	Path     string // the mount point
	Socket   string // the control socket
	ReadOnly bool
	IDMap    bool // allow ID-mapped binds (Linux 6.12), which implies default_permissions
	// Permissions has the kernel check owners and modes.
	Permissions bool
	// Owner, if not 0, is the user and group that the mount belongs to. All others are refused, root included.
	Owner int
	// OwnPIDs gives the daemon a PID namespace, as a driver's pod does. Requests then name no caller.
	OwnPIDs bool
	Habit   Habit
	// Faults are those that the daemon starts with.
	Faults Faults
	// Hold is where the daemon says that it is ready, and waits for Resume or, if that is not 0, for HoldFor.
	Hold    Step
	HoldFor time.Duration
}

// Habit is a way in which some real daemons differ from most.
type Habit string

// The habits.
const (
	Generations Habit = "generations" // each node has a generation of its own
	Writeback   Habit = "writeback"   // the kernel caches writes
	OneHandle   Habit = "one-handle"  // all who have a file open share the first one's handle
)

// Step is a point in a daemon's start.
type Step string

// The steps at which a daemon can be held.
const (
	BeforeMount Step = "before-mount"
	BeforeServe Step = "before-serve" // mounted, and nothing reads the connection
)

// Bind defines the flags of "testbed fuse".
func (c *Config) Bind(flags *flag.FlagSet) {
	flags.StringVar(&c.Backing, "backing", "", "directory that holds the data")
	flags.StringVar(&c.Path, "path", "", "mount point")
	flags.StringVar(&c.Socket, "socket", "", "control socket")
	flags.BoolVar(&c.ReadOnly, "read-only", false, "mount read-only")
	flags.BoolVar(&c.IDMap, "idmap", false, "allow ID-mapped binds")
	flags.BoolVar(&c.Permissions, "permissions", false, "have the kernel check owners and modes")
	flags.IntVar(&c.Owner, "owner", 0, "the only user who may use the mount")
	flags.StringVar((*string)(&c.Habit), "habit", "", "generations, writeback or one-handle")
	flags.Func("faults", "filesystem.Faults in JSON", func(text string) error { return json.Unmarshal([]byte(text), &c.Faults) })
	flags.StringVar((*string)(&c.Hold), "hold", "", "before-mount or before-serve")
	flags.DurationVar(&c.HoldFor, "hold-for", 0, "how long to be held (default until resumed)")
}

func (c Config) args() []string {
	faults, _ := json.Marshal(c.Faults) // Plain values cannot fail.
	return []string{
		"fuse", "-backing", c.Backing, "-path", c.Path, "-socket", c.Socket,
		fmt.Sprint("-read-only=", c.ReadOnly), fmt.Sprint("-idmap=", c.IDMap), fmt.Sprint("-permissions=", c.Permissions),
		fmt.Sprint("-owner=", c.Owner), "-habit", string(c.Habit), "-faults", string(faults), "-hold", string(c.Hold), "-hold-for", c.HoldFor.String(),
	}
}

// Serve mounts the filesystem and serves it until its last mount is gone.
func Serve(c Config) error {
	unix.Umask(0) // The kernel has applied the caller's.
	root, err := fs.NewLoopbackRoot(c.Backing)
	if err != nil {
		return fmt.Errorf("opening backing directory %s: %w", c.Backing, err)
	}
	cache := time.Second
	options := &fs.Options{EntryTimeout: &cache, AttrTimeout: &cache, MountOptions: fuse.MountOptions{
		DisableXAttrs:      true,
		DisableSplice:      true,
		DisableReadDirPlus: true, // its entries would bypass setGeneration
		IDMappedMount:      c.IDMap,
		// With passthrough, open files would bypass the daemon and outlive it.
		DisabledCapabilities: fuse.CAP_PASSTHROUGH,
	}}
	if c.Habit == Writeback {
		options.ExtraCapabilities = fuse.CAP_WRITEBACK_CACHE
	}
	gate := newGate(c.Faults)
	if err := control.Serve(c.Socket, gate); err != nil {
		return err
	}
	defer func() { _ = os.Remove(c.Socket) }()

	c.pause(BeforeMount, gate)
	device, err := mount(c)
	if err != nil {
		return err
	}
	c.pause(BeforeServe, gate)
	server, err := fuse.NewServer(gated{fs.NewNodeFS(root, options), gate, c.Habit, newHandles()}, fmt.Sprint("/dev/fd/", device), &options.MountOptions)
	if err != nil {
		return fmt.Errorf("serving %s: %w", c.Path, err)
	}
	if c.Hold == "" {
		control.Ready()
	}
	server.Serve()
	return nil
}

func (c Config) pause(step Step, g *gate) {
	if c.Hold != step {
		return
	}
	if c.HoldFor > 0 {
		time.AfterFunc(c.HoldFor, g.resume)
	}
	control.Ready()
	<-g.resumed
}

// mount returns the new mount's connection. The library's own way looks at
// the mount point first, so it cannot mount on top of a dead filesystem.
func mount(c Config) (int, error) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("opening /dev/fuse: %w", err)
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if c.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d,allow_other", device, os.Geteuid(), os.Getegid())
	if c.Owner != 0 {
		options = fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%[2]d", device, c.Owner)
	}
	if c.IDMap || c.Permissions {
		options += ",default_permissions"
	}
	// One source for all, as with s3fs, so that nothing can tell volumes apart by it.
	if err := unix.Mount("testbed", c.Path, "fuse.testbed", flags, options); err != nil {
		return 0, fmt.Errorf("mounting FUSE on %s: %w", c.Path, err)
	}
	return device, nil
}
