package event

// Reason says what is wrong with a volume.
type Reason string

// The reasons. Slow, ReadOnly, Deleted, ProbeFileFailed and SubmountFailed are never
// repaired, and AccessDenied only on CephFS, if the configuration says so.
const (
	Disconnected    Reason = "Disconnected"    // the daemon or connection behind the mount is gone
	Stale           Reason = "Stale"           // the server no longer knows the mount's root
	Unreachable     Reason = "Unreachable"     // the client gave up on its server
	Unresponsive    Reason = "Unresponsive"    // a probe has no answer
	Slow            Reason = "Slow"            // probes are answered late
	NotMounted      Reason = "NotMounted"      // a mount that is still needed has vanished
	ReadOnly        Reason = "ReadOnly"        // the filesystem was writable and is not now
	IOError         Reason = "IOError"         // a probe failed with EIO
	AccessDenied    Reason = "AccessDenied"    // probes were allowed before and are not now
	StaleBind       Reason = "StaleBind"       // the volume is well; a bind or container holds the old mount
	Deleted         Reason = "Deleted"         // the directory that is mounted has been deleted
	ProbeFileFailed Reason = "ProbeFileFailed" // the root answers, and the configured probe file cannot be read
	SubmountFailed  Reason = "SubmountFailed"  // the root answers, and a FUSE mount inside the volume does not
)

// Action says what ended an outage.
type Action string

// The actions.
const (
	ActionNone       Action = "none"       // it came back by itself
	ActionContainers Action = "containers" // the host's mount was carried into binds and containers
	ActionRemount    Action = "remount"    // it was mounted again through its driver
	ActionFailover   Action = "failover"   // it was mounted from another server
)

// Cause says why something was, or was not, done.
type Cause string

// Why a client was evicted.
const (
	SocketChanged     Cause = "SocketChanged"
	ConnectionLost    Cause = "ConnectionLost"
	HealthCheckFailed Cause = "HealthCheckFailed"
)

// Why a repair is skipped or has stalled.
const (
	ReportOnly         Cause = "ReportOnly"
	Paused             Cause = "Paused"
	NamespaceExcluded  Cause = "NamespaceExcluded"
	OtherHealer        Cause = "OtherHealer"
	NotRepairable      Cause = "NotRepairable"
	BlockBacked        Cause = "BlockBacked"
	PodTerminating     Cause = "PodTerminating"
	NoRequest          Cause = "NoRequest"
	StateUnusable      Cause = "StateUnusable"
	LeftToDriver       Cause = "LeftToDriver"
	HangGrace          Cause = "HangGrace"
	DaemonHung         Cause = "DaemonHung"
	ServerDown         Cause = "ServerDown"
	LocalTunnel        Cause = "LocalTunnel"
	PendingWrites      Cause = "PendingWrites"
	EvictionRefused    Cause = "EvictionRefused"
	AttemptsFail       Cause = "AttemptsFail"
	ClientFenced       Cause = "ClientFenced"
	MountPending       Cause = "MountPending"
	AfterRepairRefused Cause = "AfterRepairRefused"
	KubeletCall        Cause = "KubeletCall"
	DriverAway         Cause = "DriverAway"
	Queued             Cause = "Queued"
	InProgress         Cause = "InProgress"
	Flapping           Cause = "Flapping"
	Unverified         Cause = "Unverified"
)

// Why a pod cannot be repaired in place.
const (
	ContainersHidden Cause = "ContainersHidden"
	KernelTooOld     Cause = "KernelTooOld"
	Sandboxed        Cause = "Sandboxed"
	IDMapped         Cause = "IDMapped"
	SubPathRefused   Cause = "SubPathRefused"
	NestedMountLost  Cause = "NestedMountLost"
	AmbiguousMount   Cause = "AmbiguousMount"
	OpenFiles        Cause = "OpenFiles"
	OverlayMount     Cause = "OverlayMount"
	PermissionsLost  Cause = "PermissionsLost"
	TargetIsLink     Cause = "TargetIsLink"
)

// Why a FUSE connection is not held. Any cause of a skipped repair can be one too.
const (
	NoConnection     Cause = "NoConnection"
	MountedElsewhere Cause = "MountedElsewhere"
	HoldExpired      Cause = "HoldExpired"
	HoldFailed       Cause = "HoldFailed"
)
