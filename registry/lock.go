package registry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// access says who may change a volume's mounts: kubelet, with any number of
// calls as it would without us, or else one repair.
type access struct {
	calls int
	lease *Lease
	// freed is closed and dropped whenever a call, a lease or a touch ends.
	freed chan struct{}
}

func (a *access) free() {
	if a.freed != nil {
		close(a.freed)
		a.freed = nil
	}
}

// await returns once ready is true. It is called with v.mu held, and lets go of it while waiting.
func (v *Volumes) await(ctx context.Context, vol *tracked, ready func() bool) error {
	for !ready() {
		if vol.freed == nil {
			vol.freed = make(chan struct{})
		}
		freed := vol.freed
		v.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-freed:
		}
		v.mu.Lock()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// Call is a request of kubelet's that mounts or unmounts one path.
type Call struct {
	Volume VolumeID
	Kind   MountKind
	Path   string
	// Teardown is true for an unpublish or an unstage.
	Teardown bool
}

// ErrPreempted is the cause with which a Lease's context ends when kubelet wants
// to unmount. A healer tells it apart because that attempt did not fail.
var ErrPreempted = errors.New("kubelet is tearing a mount of the volume down")

// touchPatience bounds a call's wait for a probe, which only a hung disk makes long.
const touchPatience = time.Second

// Begin is for a driver, or a proxy in front of one, to call before it serves
// such a request; it calls end afterwards. In between, the volume is not
// repaired and the path is not probed. A teardown cancels a repair under way,
// and any other call waits for it. A path that the call leaves mounted is expected
// to stay so, as with Expect.
func (v *Volumes) Begin(ctx context.Context, call Call) (end func(succeeded bool), err error) {
	resolved := mount.Resolve(call.Path)
	v.mu.Lock()
	defer v.mu.Unlock()
	r := v.recordFor(call.Volume, call.Kind, call.Path, resolved)
	vol := r.volume
	r.calls++
	if call.Teardown {
		r.leaving, r.expected = true, false
	}
	finish := func() {
		r.calls--
		vol.free()
		v.tableChanged.Send()
		v.wake(vol)
	}
	if err := v.await(ctx, vol, func() bool {
		if vol.lease != nil && call.Teardown {
			vol.lease.cancel(ErrPreempted)
		}
		return vol.lease == nil
	}); err != nil {
		finish()
		return nil, fmt.Errorf("waiting for the repair of volume %q: %w", call.Volume.Handle, err)
	}
	vol.calls++
	if r.touches > 0 {
		patience, cancel := context.WithTimeout(ctx, touchPatience)
		_ = v.await(patience, vol, func() bool { return r.touches == 0 })
		cancel()
	}

	return func(succeeded bool) {
		// Some drivers answer with files or a link, and mount nothing.
		var point mount.Point
		if succeeded && !call.Teardown {
			point, _ = mount.Stat(call.Path)
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		if point.Mounted {
			r.leaving, r.expected = false, true
		}
		vol.calls--
		finish()
	}, nil
}

// Expect says that the volume belongs at path until a teardown is begun. The
// path may lie anywhere. If nothing is mounted there, the volume is NotMounted.
func (v *Volumes) Expect(id VolumeID, kind MountKind, path string) {
	resolved := mount.Resolve(path)
	v.mu.Lock()
	defer v.mu.Unlock()
	r := v.recordFor(id, kind, path, resolved)
	r.leaving, r.expected = false, true
	v.tableChanged.Send()
	v.wake(r.volume)
}

func (v *Volumes) recordFor(id VolumeID, kind MountKind, path, resolved string) *record {
	r := v.records[resolved]
	if r == nil || r.volume.id != id {
		p, _ := v.placeOf(resolved)
		p.kind = kind
		r = v.add(id, p, path, resolved)
	}
	r.path = path
	return r
}

// touch claims the right to look at the path's mount for a moment. It fails
// while kubelet has a call for the path, which a look could make fail.
func (v *Volumes) touch(r *record) (done func(), ok bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if r.busy() {
		return nil, false
	}
	r.touches++
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		r.touches--
		r.volume.free()
	}, true
}

// busy reports whether the path is kubelet's for now. A call that merely waits for a lease does not count.
func (r *record) busy() bool { return r.calls > 0 && r.volume.calls > 0 }
