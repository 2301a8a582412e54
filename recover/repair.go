package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/hold"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/recover/internal/remount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// repair carries a decision out under the volume's lease: the host first, then the binds, then the proof.
type repair struct {
	opts      Options
	host      remount.Host
	holder    *hold.Holder
	lease     *registry.Lease
	outage    *outageLog
	stopping  <-chan struct{}
	situation func(volume.Volume) situation

	choice  serverChoice
	mounter Mounter
	// volume is the latest view, and report what the inventory is told with the next.
	volume volume.Volume
	report registry.Report
	// remounted holds the paths that this repair has mounted and verified.
	remounted []string
}

// refresh is the one way in which a repair learns of the volume.
func (r *repair) refresh(ctx context.Context) error {
	r.report.Superseded = r.host.Journal.Superseded
	now, err := r.lease.Refresh(ctx, r.report)
	if err == nil {
		r.volume = now
	}
	return err
}

// works reports whether a path is fit to be copied.
func (r *repair) works(path string) bool {
	m, found := r.volume.MountAt(path)
	return slices.Contains(r.remounted, path) || (found && m.Layers > 0 && rootAnswers(m))
}

// lateRounds bounds how often binds are replaced that appeared during the repair.
const lateRounds = 3

func (r *repair) carryOut(ctx context.Context, d decision) error {
	j := r.host.Journal
	j.Sites, j.Repairing = journal.SitesOf(r.volume.Mounts), true
	binds := newBindQueue(r)
	binds.add(d.rebind)
	hostErr := r.remount(ctx, d, binds)
	for range lateRounds {
		binds.replace(ctx, func(volume.Bind) bool { return true })
		r.reportHiddenFiles(d)
		if err := cmp.Or(r.removeStacked(ctx), r.refresh(ctx)); err != nil {
			return cmp.Or(hostErr, err)
		}
		d = decision{rebind: slices.DeleteFunc(decide(r.situation(r.volume)).rebind, func(b volume.Bind) bool {
			return among(binds.tried, b) || !r.works(sourceOf(r.volume, b).Target)
		})}
		if d.empty() || r.checkPendingWrites(ctx, d.living()) != nil {
			break
		}
		binds.add(d.rebind)
	}
	if err := cmp.Or(hostErr, binds.err, r.failedAgain(binds.replaced)); err != nil {
		return err
	}
	return r.finish()
}

// remount makes the decision's mounts again on the host. A pod's containers do not wait for the next pod's call.
func (r *repair) remount(ctx context.Context, d decision, binds *bindQueue) error {
	if len(d.remount) == 0 {
		return nil
	}
	j := r.host.Journal
	if j.InUse == (journal.Server{}) && j.Original == "" {
		j.Original = d.remount[0].Server
	}
	// The full cycle can touch any path, and a successor must know what was replaced.
	living := slices.DeleteFunc(d.living(), func(device uint64) bool { return slices.Contains(j.Superseded, device) })
	j.Open, j.Began, j.Superseded = journal.SitesOf(r.volume.Mounts), time.Now(), slices.Concat(j.Superseded, living)
	from := func(c candidate) error {
		r.choice.candidate, j.Trying = c, c.Server
		if err := j.Save(); err != nil {
			return err
		}
		err := (&remount.Remount{
			Host: r.host, Driver: r.mounter.driver(c, r.opts, r.volume.ID.Driver), Stopping: r.stopping, RestageFrom: d.restageFrom,
			Refresh: func(ctx context.Context) (volume.Volume, error) { err := r.refresh(ctx); return r.volume, err },
			Mounted: func(m volume.Mount) {
				r.remounted = append(r.remounted, m.Path)
				binds.replace(ctx, func(b volume.Bind) bool { return sourceOf(r.volume, b).Target == m.Path })
			},
		}).Run(ctx, d.remount)
		if len(r.remounted) > 0 || errors.Is(err, remount.ErrNewMountHangs) {
			r.adopt(c.Server)
		} else if _, pending := errors.AsType[remount.PendingError](err); err != nil && !pending && ctx.Err() == nil {
			j.Failed = new(c.Server)
		}
		return err
	}

	err := from(r.choice.candidate)
	// Where the old mount could not be put back, publish from the server in use again.
	if j.Failed != nil && err != nil && ctx.Err() == nil && len(r.remounted) == 0 && remount.MayMount(&j.Journal, r.opts.CallTimeout) == nil &&
		slices.ContainsFunc(d.remount, remount.DetachIsFinal) && r.choice.Fingerprint != j.InUse.Fingerprint {
		ring := r.choice.rule.inTurn(j.InUse)
		if again := from(ring[len(ring)-1]); again != nil {
			err = fmt.Errorf("%w; and from the original again: %w", err, again)
		}
	}
	if len(r.remounted) == 0 {
		j.Reinstate(living...)
	}
	j.Close()
	return cmp.Or(j.Save(), err)
}

// adopt notes that the volume is now mounted from this server.
func (r *repair) adopt(from journal.Server) {
	j := r.host.Journal
	if from.Fingerprint != j.InUse.Fingerprint {
		r.report.Action = event.ActionFailover
		r.opts.Events.Emit(event.VolumeFailedOver{Volume: subjectOf(r.volume), Alternative: from.Number, Address: from.Address})
	} else if r.report.Action != event.ActionFailover {
		r.report.Action = event.ActionRemount
	}
	j.InUse, j.Failed, j.Staged = from, nil, stagedAt(r.volume)
}

// recoverFromCrash finishes what a crash interrupted, and deals with mounts that came late.
func (r *repair) recoverFromCrash(ctx context.Context) error {
	j := r.host.Journal
	// A failover that was cut short has taken place if a mount works, and is not one that it replaced.
	if len(j.Open) > 0 && j.Trying != j.InUse && slices.ContainsFunc(r.volume.Mounts, func(m volume.Mount) bool {
		return r.works(m.Path) && !slices.Contains(j.Superseded, m.Device)
	}) {
		r.adopt(j.Trying)
	}
	if err := r.host.RecoverFromCrash(r.volume); err != nil {
		return err
	}
	// A mount that came late is dealt with before the check can close the outage.
	return cmp.Or(r.removeStacked(ctx), r.refresh(ctx), j.Save())
}

func (r *repair) removeStacked(ctx context.Context) error {
	// The rules for a hung mount are applied afresh, since much may have changed while the call was on its way.
	server, err := r.host.RemoveStacked(ctx, r.volume, func(device uint64) bool {
		return !r.opts.Policy().Paused && r.checkPendingWrites(ctx, []uint64{device}) == nil
	})
	if server != nil {
		r.adopt(*server)
	}
	return err
}

func (r *repair) checkPendingWrites(ctx context.Context, devices []uint64) error {
	if len(devices) == 0 || r.choice.rule.AllowPendingWrites {
		return nil
	}
	return checkNoWriters(ctx, devices, r.opts.DeviceOf)
}

// failedAgain names what the repair thought that it had made good, and the last check found faulty.
func (r *repair) failedAgain(replaced []volume.Bind) error {
	for _, m := range r.volume.Mounts {
		if slices.Contains(r.remounted, m.Path) && !rootAnswers(m) {
			return fmt.Errorf("%s failed again at once: %s", m.Path, m.Error)
		}
	}
	for _, bind := range r.volume.Binds {
		if among(replaced, bind) && !rootAnswers(volume.Mount{Health: bind.Health}) {
			return fmt.Errorf("%s in pod %s failed again at once: %s", bind.Path, bind.Pod, bind.Error)
		}
	}
	return nil
}

// finish closes the journal's record of the repair if the volume works.
func (r *repair) finish() error {
	if r.volume.Condition != volume.Unhealthy {
		r.host.Journal.Finish()
	}
	return r.host.Journal.Save()
}

// reportHiddenFiles names each path under whose mount something was written to the node's disk.
func (r *repair) reportHiddenFiles(d decision) {
	for _, m := range r.volume.Mounts {
		bound := slices.ContainsFunc(d.rebind, func(b volume.Bind) bool { return b.Bare && b.Target == m.Path })
		if !bound && (m.Kind != volume.Staging || len(d.remount) == 0) && !d.remounts(m.Path) {
			continue
		}
		if files, _ := mount.CountHidden(m.Path); files > 0 {
			r.outage.once(event.FilesLeftBehind{Volume: subjectOf(r.volume), Path: m.Path, Files: files}, m.Path)
		}
	}
}
