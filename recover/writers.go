package recover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// searchTimeout bounds the search for writers, which a stuck process can hold up.
const searchTimeout = 10 * time.Second

// living returns the devices that the decision replaces although they may yet write.
func (d decision) living() (devices []uint64) {
	for _, m := range d.remount {
		if mayHoldWrites(m) {
			devices = append(devices, m.Device)
		}
	}
	for _, bind := range d.rebind {
		if !bind.Dead {
			devices = append(devices, bind.Device)
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

func (a *attempt) checkPendingWrites(ctx context.Context, d decision) error {
	if devices := d.living(); len(devices) > 0 && !a.rule.AllowPendingWrites {
		return checkNoWriters(ctx, devices)
	}
	return nil
}

// checkNoWriters keeps rule 9. What is pending on the old mount lands when its
// server returns, on top of whatever has been written through the new one.
func checkNoWriters(ctx context.Context, devices []uint64) error {
	const advice = "unwritten data could later overwrite newer data; allowPendingWrites accepts that risk"
	if !proc.SeesNode() {
		return skipf(event.PendingWrites, "writers cannot be seen without hostPID, and %s", advice)
	}
	found := make(chan error, 1)
	go func() {
		writer, err := proc.FindWriter(devices, func(pid int) (bool, []string) { return mountsOf(pid, devices) })
		if writer != "" {
			err = errors.New(writer)
		}
		found <- err
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(searchTimeout):
		return skipf(event.PendingWrites, "a process is too stuck to be examined, and %s", advice)
	case err := <-found:
		if err != nil {
			return skipf(event.PendingWrites, "%v, and %s", err, advice)
		}
		return nil
	}
}

// mountsOf reports whether a process has one of the filesystems mounted, and from which NFS servers.
func mountsOf(pid int, devices []uint64) (has bool, servers []string) {
	table, _ := mount.ReadTable(mount.TableOf(pid)) // its descriptors are examined all the same
	for _, e := range table {
		ours := slices.Contains(devices, e.Device)
		if has = has || ours; ours && e.IsNFS() {
			servers = append(servers, e.Server())
		}
	}
	return has, servers
}

// CheckWriters returns a *Skip if the volume may hold unwritten data, and the Policy
// does not accept losing it. It is for whoever else would move the volume's users.
func (h *Healer) CheckWriters(ctx context.Context, volume registry.Volume) error {
	stale := slices.DeleteFunc(slices.Clone(volume.Binds), func(b registry.Bind) bool { return b.Reason != event.StaleBind || b.HungSince.IsZero() })
	devices := decision{remount: volume.Mounts, rebind: stale}.living()
	if len(devices) == 0 || h.opts.Policy().failoverFor(volume.ID).AllowPendingWrites {
		return nil
	}
	return checkNoWriters(ctx, devices)
}
