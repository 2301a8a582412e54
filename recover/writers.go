package recover

import (
	"context"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/writers"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// checkNoWriters keeps rule 9. What is pending on the old mount lands when its
// server returns, on top of whatever has been written through the new one.
func checkNoWriters(ctx context.Context, devices []uint64, search *writers.Search) error {
	const advice = "unwritten data could later overwrite newer data; allowPendingWrites accepts that risk"
	if !proc.SeesNode() {
		return skipf(event.PendingWrites, "writers cannot be seen without hostPID, and %s", advice)
	}
	err := search.Check(ctx, devices)
	if err == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return skipf(event.PendingWrites, "%v, and %s", err, advice)
}

// CheckWriters returns a *Skip if the volume may hold unwritten data, and the Policy
// does not accept losing it. It is for whoever else would move the volume's users.
func (h *Healer) CheckWriters(ctx context.Context, v volume.Volume) error {
	stale := slices.DeleteFunc(slices.Clone(v.Binds), func(b volume.Bind) bool { return b.Reason != event.StaleBind || b.HungSince.IsZero() })
	devices := decision{remount: v.Mounts, rebind: stale}.living()
	if len(devices) == 0 || h.opts.Policy().failoverFor(v.ID).AllowPendingWrites {
		return nil
	}
	return checkNoWriters(ctx, devices, h.writers)
}
