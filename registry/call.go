package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Call is a request of kubelet's that mounts or unmounts one path.
type Call struct {
	Volume volume.ID
	Kind   volume.MountKind
	Path   string
	// Teardown is true for an unpublish or an unstage.
	Teardown bool
}

// ErrPreempted is the cause with which a Lease's context ends when kubelet wants
// to unmount. A healer tells it apart because that attempt did not fail.
var ErrPreempted = errors.New("kubelet is tearing a mount of the volume down")

// touchTimeout bounds a call's wait for a probe, which only a hung disk makes long.
const touchTimeout = time.Second

// Begin is for a driver, or a proxy in front of one, to call before it serves such
// a request; it calls end afterwards. A second call of end does nothing. In between, the path
// is neither repaired nor probed, and the volume's other paths wait two seconds at most for their repair.
// A teardown cancels a repair that may be changing its path, and any other call waits for a repair under way.
// So does end, for a mount that was made during one. A path that the call leaves mounted is expected
// to stay so, as with Expect.
func (v *Volumes) Begin(ctx context.Context, call Call) (end func(succeeded bool), err error) {
	inv, resolved := v.inventory, mount.Resolve(call.Path)
	inv.mu.Lock()
	defer inv.mu.Unlock()
	r := inv.recordFor(placeOf(call.Volume, call.Kind, call.Path, resolved))
	vol := r.tracked
	r.calls++
	if call.Teardown {
		r.State = r.State.After(observed.UnpublishBegan)
	}
	finish := func() {
		r.calls--
		vol.free()
		v.scanner.wanted.Send()
		inv.wake(vol)
	}
	if err := inv.await(ctx, vol, func() bool {
		if vol.lease != nil && call.Teardown {
			if vol.lease.yield(r) {
				return true
			}
			vol.lease.cancel(ErrPreempted)
		}
		return vol.lease == nil
	}); err != nil {
		finish()
		return nil, fmt.Errorf("waiting for the repair of volume %q: %w", call.Volume.Handle, err)
	}
	running := &runningCall{Call: call, record: r, began: time.Now()}
	vol.running = append(vol.running, running)
	if r.touches > 0 {
		limited, cancel := context.WithTimeout(ctx, touchTimeout)
		_ = inv.await(limited, vol, func() bool { return r.touches == 0 })
		cancel()
	}

	var once sync.Once
	return func(succeeded bool) {
		once.Do(func() {
			// Some drivers answer with files or a link, and mount nothing.
			var point mount.Point
			if succeeded && !call.Teardown {
				point, _ = mount.Stat(call.Path)
			}
			inv.mu.Lock()
			defer inv.mu.Unlock()
			if point.Mounted {
				r.State = r.State.After(observed.PublishSucceeded)
			}
			vol.running = slices.DeleteFunc(vol.running, func(c *runningCall) bool { return c == running })
			finish()
			// The driver may have bound a staging path that is being replaced. Kubelet starts the pod on this answer.
			if lease := vol.lease; lease != nil && lease.share != nil && lease.share.taken != nil && point.Mounted {
				_ = inv.await(ctx, vol, func() bool { return vol.lease != lease })
			}
		})
	}, nil
}

// Expect says that the volume belongs at path until a teardown is begun. The
// path may lie anywhere. If nothing is mounted there, the volume is NotMounted.
func (v *Volumes) Expect(id volume.ID, kind volume.MountKind, path string) {
	inv, resolved := v.inventory, mount.Resolve(path)
	inv.mu.Lock()
	defer inv.mu.Unlock()
	r := inv.recordFor(placeOf(id, kind, path, resolved))
	r.State = r.State.After(observed.PublishSucceeded)
	inv.wake(r.tracked)
}

// recordFor adds the path if need be. The caller holds mu.
func (inv *inventory) recordFor(place observed.Place) *record {
	r := inv.records[place.Resolved]
	if r == nil || r.Volume != place.Volume {
		r = inv.add(place)
	}
	r.Path = place.Path
	return r
}
