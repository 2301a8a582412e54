package filesystem

import (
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
}

// Bind defines the flags of "testbed fuse".
func (c *Config) Bind(flags *flag.FlagSet) {
	flags.StringVar(&c.Backing, "backing", "", "directory that holds the data")
	flags.StringVar(&c.Path, "path", "", "mount point")
	flags.StringVar(&c.Socket, "socket", "", "control socket")
	flags.BoolVar(&c.ReadOnly, "read-only", false, "mount read-only")
	flags.BoolVar(&c.IDMap, "idmap", false, "allow ID-mapped binds")
}

func (c Config) args() []string {
	return []string{
		"fuse", "-backing", c.Backing, "-path", c.Path, "-socket", c.Socket,
		fmt.Sprint("-read-only=", c.ReadOnly), fmt.Sprint("-idmap=", c.IDMap),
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
		DisableXAttrs: true,
		DisableSplice: true,
		IDMappedMount: c.IDMap,
		// With passthrough, open files would bypass the daemon and outlive it.
		DisabledCapabilities: fuse.CAP_PASSTHROUGH,
	}}
	gate := newGate()
	if err := control.Serve(c.Socket, gate); err != nil {
		return err
	}
	defer func() { _ = os.Remove(c.Socket) }()

	device, err := mount(c)
	if err != nil {
		return err
	}
	server, err := fuse.NewServer(gated{fs.NewNodeFS(root, options), gate}, fmt.Sprint("/dev/fd/", device), &options.MountOptions)
	if err != nil {
		return fmt.Errorf("serving %s: %w", c.Path, err)
	}
	control.Ready()
	server.Serve()
	return nil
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
	if c.IDMap {
		options += ",default_permissions"
	}
	// One source for all, as with s3fs, so that nothing can tell volumes apart by it.
	if err := unix.Mount("testbed", c.Path, "fuse.testbed", flags, options); err != nil {
		return 0, fmt.Errorf("mounting FUSE on %s: %w", c.Path, err)
	}
	return device, nil
}
