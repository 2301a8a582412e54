package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// ErrNoVolume is what Acquire returns for a volume that has left the node.
var ErrNoVolume = errors.New("no such volume on this node")

// Lease is the sole right to change a volume's mounts. While it is held, the
// volume is checked only when its holder asks.
type Lease struct {
	volumes *Volumes
	volume  *tracked
	cancel  context.CancelCauseFunc
	// unread is a time before which the volume may have got mounts that the inventory has not read.
	unread time.Time
}

// Outcome is what a repair did. The event that closes the outage reports it.
type Outcome struct {
	Action                 event.Action
	OpenFiles, WorkingDirs int
}

// Acquire waits for kubelet's calls and other leases to end. The context that
// it returns ends with ErrPreempted when the holder must stop and Release.
func (v *Volumes) Acquire(ctx context.Context, id VolumeID) (context.Context, *Lease, error) {
	v.mu.Lock()
	vol := v.volumes[id]
	if vol == nil {
		v.mu.Unlock()
		return nil, nil, ErrNoVolume
	}
	if err := v.await(ctx, vol, func() bool { return vol.lease == nil }); err != nil {
		v.mu.Unlock()
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	lease := &Lease{volumes: v, volume: vol, cancel: cancel}
	vol.lease = lease // from here on, new calls wait
	err := v.await(ctx, vol, func() bool { return vol.calls == 0 })
	v.mu.Unlock()
	if err == nil {
		select {
		case vol.turn <- struct{}{}:
			return ctx, lease, nil
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	lease.letGo()
	return nil, nil, err
}

// Release ends the lease, and has the volume checked unless it has only just been.
func (l *Lease) Release() {
	<-l.volume.turn
	l.letGo()
}

func (l *Lease) letGo() {
	l.cancel(nil)
	l.volumes.mu.Lock()
	defer l.volumes.mu.Unlock()
	l.volume.lease = nil
	l.volume.free()
	if time.Since(l.volume.checked) > justNow {
		l.volumes.wake(l.volume)
	}
}

// justNow is how old a check may be, to stand for one made at this moment.
const justNow = 5 * time.Millisecond

// Known returns the volume as its last check found it, and checks it only if something has happened since.
func (l *Lease) Known(ctx context.Context) (Volume, error) { return l.check(ctx, math.MaxInt64) }

// Check probes the volume as the inventory knows it, unless that has only just been done.
func (l *Lease) Check(ctx context.Context) (Volume, error) { return l.check(ctx, justNow) }

func (l *Lease) check(ctx context.Context, maxAge time.Duration) (Volume, error) {
	l.volumes.mu.Lock()
	last, fresh := l.volume.last, l.volume.wanted == nil && !l.volume.changed && time.Since(l.volume.checked) < maxAge
	l.volumes.mu.Unlock()
	if fresh {
		return last, context.Cause(ctx)
	}
	return l.volumes.check(ctx, l.volume), context.Cause(ctx)
}

// CatchUp brings the volume's mounts up to date. Call it before changing any. Only the whole
// table can show one that is new, at a cost that grows with the node. So if the table has
// changed since it was last read, it is read now if whole is true, and else by Verify.
func (l *Lease) CatchUp(whole bool) error {
	v := l.volumes
	switch {
	case !v.stamp.Changed():
		return v.scanSince(time.Time{}) // one under way is waited for
	case whole:
		return v.scan()
	}
	// Kubelet can bind nothing from a dead mount, so one reading serves all the volumes that died before it.
	current, _ := v.Get(l.volume.id)
	l.unread = current.Since
	return l.reread()
}

// reread costs no more on a full node, where the kernel can look a mount up.
func (l *Lease) reread() error {
	if l.volumes.lookUp(l.volume) {
		return nil
	}
	return l.volumes.scan()
}

// Verify probes the volume after a fresh reading of its mounts, and of the processes.
func (l *Lease) Verify(ctx context.Context) (Volume, error) {
	l.volumes.findContainers()
	if err := cmp.Or(l.volumes.scanSince(l.unread), l.reread()); err != nil {
		return Volume{}, err
	}
	return l.volumes.check(ctx, l.volume), context.Cause(ctx)
}

// Probe asks one mount, with the inventory's probe and timeout.
func (l *Lease) Probe(ctx context.Context, target watcher.Target) watcher.Result {
	return l.volumes.prober.Probe(ctx, target, watcher.Hooks{})
}

// Wanted reports whether, at this moment, the path is still to be mounted.
func (l *Lease) Wanted(m Mount) bool {
	if l.GivenUp(m) {
		return false
	}
	l.volumes.mu.Lock()
	defer l.volumes.mu.Unlock()
	return slices.ContainsFunc(l.volume.records, func(r *record) bool { return r.path == m.Path && !r.leaving })
}

// Supersede names all the filesystems that have been replaced. For the rest of the
// outage, a mount or bind that holds one is stale even if its server answers again.
func (l *Lease) Supersede(devices []uint64) {
	l.volumes.mu.Lock()
	defer l.volumes.mu.Unlock()
	l.volume.superseded = slices.Clone(devices)
}

// Record adds to what the open outage's closing event will report.
func (l *Lease) Record(outcome Outcome) {
	l.volumes.mu.Lock()
	defer l.volumes.mu.Unlock()
	if o := l.volume.outage; o != nil {
		o.add(outcome)
	}
}

// GivenUp reports whether kubelet is done with the path, or the API server now says that its
// pod is going away. A teardown that waits behind the lease has yet to start, and does not count.
func (l *Lease) GivenUp(m Mount) bool {
	return m.Abandoned() || l.volumes.podState(m.Pod.UID) == PodLeaving
}

// Mounted reads the whole table afresh, and returns each path where the volume is mounted.
// A Volume's Mounts lack those that are newer than its check, and those being torn down.
func (l *Lease) Mounted() (paths []string, err error) {
	if err := l.volumes.scan(); err != nil {
		return nil, err
	}
	if err := l.volumes.unidentifiedMount(); err != nil {
		return nil, fmt.Errorf("a mount could be this volume's: %w", err)
	}
	for _, r := range l.volumes.copyRecords(l.volume) {
		if r.mounted {
			paths = append(paths, r.path)
		}
	}
	return paths, nil
}
