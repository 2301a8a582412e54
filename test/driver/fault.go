package driver

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Method is the name of a CSI call.
type Method string

// The calls that tests steer most. Any other call's name works as well.
const (
	Stage        Method = "NodeStageVolume"
	Unstage      Method = "NodeUnstageVolume"
	Publish      Method = "NodePublishVolume"
	Unpublish    Method = "NodeUnpublishVolume"
	VolumeStats  Method = "NodeGetVolumeStats"
	Capabilities Method = "NodeGetCapabilities"
)

// mounting lists the calls that change mounts.
var mounting = []Method{Stage, Unstage, Publish, Unpublish}

// Kind is a way to misbehave.
type Kind string

// The kinds of fault. Those that wait go on at [Control.Release].
const (
	// FromMemory answers OK without mounting for a path that the driver has
	// mounted before, until that path is unpublished or unstaged.
	FromMemory Kind = "from-memory"
	// Wipe deletes all that is in the target before unpublishing it.
	Wipe Kind = "wipe"
	// CheckFirst asks the target's server before unpublishing it, as Kubernetes' mount library does. That hangs while the server is silent.
	CheckFirst Kind = "check-first"
	// MountAgain mounts without looking whether the path is mounted.
	MountAgain Kind = "mount-again"
	// RemoveTarget removes the target directory when a publish fails. Combine it with Fail.
	RemoveTarget Kind = "remove-target"
	// MountNothing answers OK and does nothing.
	MountNothing Kind = "mount-nothing"
	// BindBlindly binds the staging path without looking whether anything is mounted there.
	BindBlindly Kind = "bind-blindly"
	// MountLate answers OK once it has started a FUSE daemon, which mounts when it is resumed.
	MountLate Kind = "mount-late"
	// ServeLate mounts FUSE and answers OK, while the daemon reads no request until it is resumed.
	ServeLate Kind = "serve-late"
	// Fail answers with an error and does nothing.
	Fail Kind = "fail"
	// Hang waits, and then does the work only if the caller is still there.
	Hang Kind = "hang"
	// LandLate waits, and then does the work even if the caller has given up.
	LandLate Kind = "land-late"
	// HoldBefore waits before the work. The call is dropped as soon as its caller goes.
	HoldBefore Kind = "hold-before"
	// HoldAfter does the work and withholds the answer.
	HoldAfter Kind = "hold-after"
)

// only gives the calls on which each kind has an effect. Nil means any.
var only = map[Kind][]Method{
	FromMemory: {Stage, Publish}, MountAgain: {Stage, Publish}, Wipe: {Unpublish}, CheckFirst: {Unpublish}, RemoveTarget: {Publish},
	MountNothing: {Stage, Publish}, BindBlindly: {Publish}, MountLate: {Stage, Publish}, ServeLate: {Stage, Publish},
	Fail: nil, Hang: nil, LandLate: nil, HoldBefore: nil, HoldAfter: nil,
}

// Fault is a misbehaviour and the calls that get it. Several may apply to one call.
type Fault struct {
	Kind Kind

	Method   Method            // if empty: stage, unstage, publish and unpublish
	VolumeID string            // if set, only this volume
	Path     string            // if set, only calls for this path
	Secrets  map[string]string // if set, only requests whose secrets have these values
	Context  map[string]string // if set, only requests whose volume_context has these values
	Skip     int               // matching calls to let pass first
	Times    int               // calls to affect; 0 is for good

	// For Fail:
	Code        codes.Code // Internal if zero
	Message     string
	EchoSecrets bool // append the request's secrets and volume_context to the message

	// For MountLate and ServeLate: if not 0, the daemon goes on by itself after this long.
	Delay time.Duration
}

func (f Fault) matches(call Call, req request) bool {
	if f.Method != call.Method && (f.Method != "" || !slices.Contains(mounting, call.Method)) {
		return false
	}
	if methods := only[f.Kind]; methods != nil && !slices.Contains(methods, call.Method) {
		return false
	}
	for key, value := range f.Context {
		if req.context[key] != value {
			return false
		}
	}
	for key, value := range f.Secrets {
		if req.secrets[key] != value {
			return false
		}
	}
	return (f.VolumeID == "" || f.VolumeID == call.VolumeID) && (f.Path == "" || f.Path == call.Path)
}

func (f Fault) err(req request) error {
	code, message := f.Code, f.Message
	if code == codes.OK {
		code = codes.Internal
	}
	if message == "" {
		message = "injected failure"
	}
	if f.EchoSecrets {
		message += fmt.Sprintf(": secrets %v, context %v", req.secrets, req.context)
	}
	return status.Error(code, message)
}

// faults are those that apply to one call. Handlers find them in its context.
type faults map[Kind]Fault

type faultsKey struct{}

func has(ctx context.Context, kind Kind) bool {
	_, found := faultOf(ctx, kind)
	return found
}

func faultOf(ctx context.Context, kind Kind) (Fault, bool) {
	active, _ := ctx.Value(faultsKey{}).(faults)
	fault, found := active[kind]
	return fault, found
}
