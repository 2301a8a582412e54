package registry

import (
	"context"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// share is the part of a volume that a lease has, when kubelet keeps the rest. The inventory's lock guards it.
type share struct {
	// taken holds the paths that the holder may change, as the mount table spells them.
	taken map[string]bool
	// only is set while the holder waits for the driver's work on that target path, and changes nothing else.
	only string
}

// AcquireFree is like Acquire, but leases only the paths for which kubelet has no call. It waits two seconds at most
// for a call, since one that mounts or unmounts a silent server can take minutes. The holder asks Wanted or
// Take before it changes a path. A teardown of any other target path neither waits for the lease nor ends it.
func (v *Volumes) AcquireFree(ctx context.Context, id volume.ID) (context.Context, *Lease, error) {
	return v.acquire(ctx, id, &share{}, func(ctx context.Context, vol *tracked) error {
		err := v.inventory.awaitYoungCalls(ctx, vol)
		taken := make(map[string]bool, len(vol.records))
		for _, r := range vol.records {
			taken[r.Resolved] = r.State != observed.Requested && r.State != observed.Unpublishing && !vol.busy(r)
		}
		vol.lease.share.taken = taken
		return err
	})
}

// Take adds a path to the lease, and reports false if kubelet has a call for it.
func (l *Lease) Take(m volume.Mount) bool {
	inv, resolved := l.volumes.inventory, mount.Resolve(m.Path)
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return l.take(resolved)
}

// take is called with the inventory's lock.
func (l *Lease) take(resolved string) bool {
	if slices.ContainsFunc(l.tracked.running, func(c *runningCall) bool { return c.record.Resolved == resolved }) {
		return false
	}
	if l.share != nil {
		l.share.taken[resolved] = true
	}
	return true
}

// Confine says that until done is called the holder changes no path but this one. Kubelet may meanwhile
// tear the others down, and each then leaves the lease. That does not hold for a staged volume, whose paths are repaired as one.
func (l *Lease) Confine(m volume.Mount) (done func()) {
	set := func(path string) {
		l.volumes.inventory.mu.Lock()
		defer l.volumes.inventory.mu.Unlock()
		if records := l.tracked.records; l.share != nil && (path == "" || len(records) == 0 || records[0].Kind != volume.Staging) {
			l.share.only = path
		}
	}
	set(m.Path)
	return func() { set("") }
}

// Shared reports whether kubelet has a call at the driver for any of the volume's paths.
func (l *Lease) Shared() bool {
	l.volumes.inventory.mu.Lock()
	defer l.volumes.inventory.mu.Unlock()
	return len(l.tracked.running) > 0
}

// yield gives a path up to a teardown, unless the holder may be at work on it. It is called with the inventory's lock.
func (l *Lease) yield(r *record) bool {
	s := l.share
	if s == nil || r.Kind != volume.Target || (s.taken[r.Resolved] && (s.only == "" || s.only == r.Path)) {
		return false
	}
	delete(s.taken, r.Resolved)
	return true
}

// OverdueCall is a call of kubelet's that has been at the driver for so long that AcquireFree does not wait for it.
type OverdueCall struct {
	Call
	Began time.Time
}

// OverdueCalls returns those of one volume, oldest first. The end of a call has the volume checked.
func (v *Volumes) OverdueCalls(id volume.ID) (calls []OverdueCall) {
	inv := v.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if vol := inv.volumes[id]; vol != nil {
		for _, c := range vol.running {
			if !time.Now().Before(c.overdueAt()) {
				calls = append(calls, OverdueCall{c.Call, c.began})
			}
		}
	}
	return calls
}
