package driver

import (
	"cmp"
	"crypto/sha256"
	"flag"
	"fmt"
	"path/filepath"
	"time"
)

// DefaultName is the name of a driver that is given none.
const DefaultName = "testbed.csi-medic.example"

// Mode says what the driver mounts, and where.
type Mode string

// The modes.
const (
	Staging Mode = "staging" // FUSE at the staging path, binds at the targets
	Direct  Mode = "direct"  // no staging: a FUSE daemon for each target
	NFS     Mode = "nfs"     // no staging: mount -t nfs4 for each target
	Tmpfs   Mode = "tmpfs"   // a tmpfs at the staging path, binds at the targets
	Block   Mode = "block"   // a formatted device at the staging path, binds at the targets
	Program Mode = "program" // a real FUSE program at the staging path, binds at the targets
	Rcd     Mode = "rcd"     // no staging: one "rclone rcd" serves a mount for each target
	SMB     Mode = "smb"     // mount -t cifs at the staging path, binds at the targets
)

var modes = []Mode{Staging, Direct, NFS, Tmpfs, Block, Program, Rcd, SMB}

// Stages reports whether the mode has the STAGE_UNSTAGE_VOLUME capability.
func (m Mode) Stages() bool { return m != Direct && m != NFS && m != Rcd }

// The keys of volume_context that the driver reads. It ignores others.
const (
	KeyServer    = "server"   // NFS: the server's address. Program, Rcd and SMB: HOST:PORT
	KeyShare     = "share"    // the exported path, bucket or share. For NFS, "/" if absent
	KeyProgram   = "program"  // Program: S3FS, Rclone or SSHFS
	KeyDevice    = "device"   // Block: the device's path
	KeyIDMap     = "idmap"    // FUSE: "true" allows ID-mapped binds
	KeyOwnPIDs   = "own-pids" // FUSE: "true" gives the daemon a PID namespace of its own
	KeyHabit     = "habit"    // FUSE: a filesystem.Habit
	KeyEphemeral = "csi.storage.k8s.io/ephemeral"
)

// The keys of secrets that the driver reads. For S3 they hold the access key's ID and its secret.
const (
	SecretUser     = "user"
	SecretPassword = "password"
)

// Config is the driver's command line.
type Config struct {
	Name     string // DefaultName if empty
	Mode     Mode   // Staging if empty
	NodeID   string // "node" if empty
	Endpoint string // the CSI socket
	Dir      string // holds volumes' data and control sockets; nothing else is written to

	Stats       bool // GET_VOLUME_STATS
	Condition   bool // VOLUME_CONDITION, and stats to carry it
	MountGroup  bool // VOLUME_MOUNT_GROUP
	MultiWriter bool // SINGLE_NODE_MULTI_WRITER
	Attach      bool // volumes are attached, and node calls need a publish_context

	Registration string // a socket on which to offer kubelet's plugin registration
	Advertise    string // the endpoint that kubelet is told; Endpoint if empty

	Monitor string // csi-medic's path and the flags of "run", between spaces, to be run as a child

	KubeletDir string        // if set, csi-medic runs in the driver's own process
	StateDir   string        // its state directory
	Hold       time.Duration // its hold for this driver
}

// Bind defines the flags of "testbed driver", with c's values as their defaults.
func (c *Config) Bind(flags *flag.FlagSet) {
	flags.StringVar(&c.Name, "name", cmp.Or(c.Name, DefaultName), "driver name")
	flags.StringVar((*string)(&c.Mode), "mode", string(cmp.Or(c.Mode, Staging)), fmt.Sprint("one of ", modes))
	flags.StringVar(&c.NodeID, "node-id", cmp.Or(c.NodeID, "node"), "node ID")
	flags.StringVar(&c.Endpoint, "endpoint", c.Endpoint, "CSI socket, as a path or unix://path")
	flags.StringVar(&c.Dir, "dir", c.Dir, "directory for data and control sockets")
	flags.BoolVar(&c.Stats, "stats", c.Stats, "offer GET_VOLUME_STATS")
	flags.BoolVar(&c.Condition, "condition", c.Condition, "offer VOLUME_CONDITION and stats")
	flags.BoolVar(&c.MountGroup, "mount-group", c.MountGroup, "offer VOLUME_MOUNT_GROUP")
	flags.BoolVar(&c.MultiWriter, "multi-writer", c.MultiWriter, "offer SINGLE_NODE_MULTI_WRITER")
	flags.BoolVar(&c.Attach, "attach", c.Attach, "attach volumes and require a publish_context")
	flags.StringVar(&c.Registration, "registration", c.Registration, "socket for kubelet's plugin registration")
	flags.StringVar(&c.Advertise, "advertise", c.Advertise, "endpoint to give kubelet (default -endpoint)")
	flags.StringVar(&c.Monitor, "monitor", c.Monitor, "run csi-medic as a child: its path and the flags of run, between spaces")
	flags.StringVar(&c.KubeletDir, "kubelet-dir", c.KubeletDir, "run csi-medic in this process, for the volumes under this directory")
	flags.StringVar(&c.StateDir, "state-dir", c.StateDir, "state directory for -kubelet-dir")
	flags.DurationVar(&c.Hold, "hold", c.Hold, "drivers.NAME.hold for -kubelet-dir")
}

// Args returns the arguments that make the testbed program this driver.
func (c Config) Args() []string {
	args := []string{"driver"}
	var flags flag.FlagSet
	c.Bind(&flags)
	flags.VisitAll(func(f *flag.Flag) { args = append(args, fmt.Sprintf("-%s=%s", f.Name, f.Value)) })
	return args
}

// Backing returns the directory that holds a FUSE volume's data.
func (c Config) Backing(volumeID string) string {
	sum := sha256.Sum256([]byte(volumeID))
	return filepath.Join(c.Dir, "volumes", fmt.Sprintf("%x", sum[:8]))
}

// Control returns a client of the driver's control socket.
func (c Config) Control() Control { return Control{filepath.Join(c.Dir, "control.sock")} }
