package registry

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// ErrNoVolume is what Acquire returns for a volume that has left the node.
var ErrNoVolume = errors.New("no such volume on this node")

// Lease is the sole right to change a volume's mounts. While it is held, the
// volume is checked only when its holder asks.
type Lease struct {
	volumes  *Volumes
	tracked  *tracked
	share    *share // nil if the lease has every path
	cancel   context.CancelCauseFunc
	released sync.Once
	// refreshed is true if the last Refresh came to its end.
	refreshed bool
}

// Report is all that a repair tells the inventory: what it has done so far.
type Report struct {
	// Action is for the event that closes the outage.
	Action event.Action
	// Superseded holds the filesystems that have been replaced or given up, and may still work.
	// For the rest of the outage, a mount or bind that holds one is stale.
	Superseded []uint64
	// Refused says, by pod UID, why a bind cannot be replaced. Only Cause and Detail need be set.
	Refused map[string]volume.PodFault
}

// Acquire waits for kubelet's calls and other leases to end. The context that
// it returns ends with ErrPreempted when the holder must stop and Release.
func (v *Volumes) Acquire(ctx context.Context, id volume.ID) (context.Context, *Lease, error) {
	return v.acquire(ctx, id, nil, func(ctx context.Context, vol *tracked) error {
		return v.inventory.await(ctx, vol, func() bool { return len(vol.running) == 0 })
	})
}

// acquire calls awaitCalls with the inventory's lock.
func (v *Volumes) acquire(ctx context.Context, id volume.ID, part *share, awaitCalls func(context.Context, *tracked) error) (context.Context, *Lease, error) {
	inv := v.inventory
	inv.mu.Lock()
	vol := inv.volumes[id]
	if vol == nil {
		inv.mu.Unlock()
		return nil, nil, ErrNoVolume
	}
	if err := inv.await(ctx, vol, func() bool { return vol.lease == nil }); err != nil {
		inv.mu.Unlock()
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	lease := &Lease{volumes: v, tracked: vol, share: part, cancel: cancel}
	vol.lease = lease // from here on, new calls wait
	err := awaitCalls(ctx, vol)
	inv.mu.Unlock()
	if err == nil {
		select {
		case vol.turn <- struct{}{}:
			v.cohort.join()
			return ctx, lease, nil
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	lease.letGo()
	return nil, nil, err
}

// Release ends the lease, and has the volume checked unless Refresh has. A second call does nothing.
func (l *Lease) Release() {
	l.released.Do(func() {
		l.volumes.cohort.leave()
		<-l.tracked.turn
		l.letGo()
	})
}

func (l *Lease) letGo() {
	l.cancel(nil)
	inv := l.volumes.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	l.tracked.lease = nil
	l.tracked.free()
	if !l.refreshed {
		inv.wake(l.tracked)
	}
}

// Refresh takes a repair's report, and returns the volume as it is now: after a reading of
// the processes, of the mount table if that has changed, and of the containers, and after a probe.
func (l *Lease) Refresh(ctx context.Context, report Report) (volume.Volume, error) {
	v := l.volumes
	memory := v.checker.memoryOf(l.tracked)
	memory.superseded = slices.Clone(report.Superseded)
	memory.outages.Repaired(report.Action, 0, 0)
	// No container starts on a dead mount. One that started just before must be read while the path still has that mount.
	last, _ := v.Get(l.tracked.id)
	l.refreshed = false
	if err := v.catchUp(ctx, report.Action != "" || last.Reason != event.Disconnected); err != nil {
		return volume.Volume{}, err
	}
	v.scheduler.serve(l.tracked)
	now := v.checker.check(ctx, l.tracked, report.Refused)
	l.refreshed = ctx.Err() == nil
	return now, context.Cause(ctx)
}

// Probe asks one mount, with the inventory's probe and timeout. A target with a Device shares
// any probe of it that is outstanding. One without may be another filesystem by now, and shares none.
func (l *Lease) Probe(ctx context.Context, target watcher.Target) watcher.Result {
	prober := l.volumes.checker.observer.prober
	if target.Device == 0 {
		prober = watcher.NewProber(l.volumes.opts.Probe, l.volumes.opts.ProbeTimeout)
	}
	return l.volumes.Holds().probe(ctx, prober, target, watcher.Hooks{})
}

// Wanted reports whether, at this moment, the path is still to be mounted. If so, it is taken as with Take.
func (l *Lease) Wanted(m volume.Mount) bool {
	if l.GivenUp(m) {
		return false
	}
	inv := l.volumes.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.ContainsFunc(l.tracked.records, func(r *record) bool {
		return r.Path == m.Path && r.State != observed.Unpublishing && l.take(r.Resolved)
	})
}

// GivenUp reports whether kubelet is done with the path, or the API server now says that its
// pod is going away. A teardown that waits behind the lease has yet to start, and does not count.
func (l *Lease) GivenUp(m volume.Mount) bool {
	return m.Abandoned() || l.volumes.checker.observer.podState(m.Pod.UID) == volume.PodLeaving
}
