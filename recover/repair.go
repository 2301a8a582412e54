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
	"github.com/csi-medic/csi-medic/recover/internal/writers"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// repair carries a decision out under the volume's lease: the host first, then the binds, then the proof.
type repair struct {
	opts    Options
	host    remount.Host
	holder  *hold.Holder
	writers *writers.Search
	lease   *registry.Lease
	// freeSlot lets the next repair begin.
	freeSlot  func()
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
	// graceEnded is true if the server in use has just failed for the last time.
	graceEnded bool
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
	r.freeSlot() // the driver's part is done, and the next repair can share the reading that ends this one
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
	on := r.choice.basis.on
	if on == (journal.Server{}) && j.Original == "" {
		j.Original = d.remount[0].Server
	}
	open := d.remount
	if staged(r.volume) { // what happens at the staging path can propagate to any other
		open = r.volume.Mounts
	}
	// A successor must know what was replaced.
	living := slices.DeleteFunc(d.living(), func(device uint64) bool { return slices.Contains(j.Superseded, device) })
	j.Open, j.Began, j.Superseded = journal.SitesOf(open), time.Now(), slices.Concat(j.Superseded, living)
	from := func(c candidate) error {
		r.choice.candidate, j.Trying = c, c.Server
		if err := j.Save(); err != nil {
			return err
		}
		var placed []journal.Site
		err := (&remount.Remount{
			Host: r.host, Driver: r.mounter.driver(c, r.opts, r.volume.ID.Driver), Stopping: r.stopping, RestageFrom: d.restageFrom,
			Refresh: func(ctx context.Context) (volume.Volume, error) { err := r.refresh(ctx); return r.volume, err },
			Placed:  func(m volume.Mount) { placed = append(placed, journal.SiteOf(m)) },
			Mounted: func(m volume.Mount) {
				r.remounted = append(r.remounted, m.Path)
				binds.replace(ctx, func(b volume.Bind) bool { return sourceOf(r.volume, b).Target == m.Path })
			},
		}).Run(ctx, d.remount)
		if len(placed) > 0 {
			r.adopt(c.Server, placed...)
		} else if _, pending := errors.AsType[remount.PendingError](err); err != nil && !pending && ctx.Err() == nil {
			r.failedFrom(c.Server, err)
		}
		return err
	}

	err := from(r.choice.candidate)
	// Where the old mount could not be put back, publish from the server in use again.
	if j.Failed != nil && err != nil && ctx.Err() == nil && len(r.remounted) == 0 && r.mayMount(d.remount) == nil &&
		slices.ContainsFunc(d.remount, remount.DetachIsFinal) && !r.choice.Is(on) {
		if again := from(r.choice.rule.find(on)); again != nil {
			err = fmt.Errorf("%w; and from the original again: %w", err, again)
		}
	}
	if len(r.remounted) == 0 {
		j.Reinstate(living...)
	}
	j.Close()
	return cmp.Or(j.Save(), err)
}

// adopt notes that these paths are now mounted from this server.
func (r *repair) adopt(from journal.Server, sites ...journal.Site) {
	j := r.host.Journal
	was := serversOf(&j.Journal, r.volume)
	if slices.ContainsFunc(sites, func(s journal.Site) bool { return !was[s.Path].Is(from) }) {
		r.report.Action = event.ActionFailover
		r.outage.failedOver(event.VolumeFailedOver{Volume: subjectOf(r.volume), Alternative: from.Number, Address: from.Address})
		j.InUse = from
	} else if r.report.Action != event.ActionFailover {
		r.report.Action = event.ActionRemount
	}
	if staged(r.volume) {
		sites, j.InUse, j.Moved = journal.SitesOf(r.volume.Mounts), from, nil
	}
	for _, site := range sites {
		j.Place(journal.Placement{Site: site, Server: from})
	}
	j.Failed, j.StayUntil, j.Staged = nil, time.Time{}, stagedAt(r.volume)
}

// failedFrom notes that mounting from a server has failed. If it is the one in use, and is not being left for its
// silence, the cause may pass. It then gets the grace that a hang does, and counts as failed only if it fails after that too.
func (r *repair) failedFrom(server journal.Server, err error) {
	j, choice := r.host.Journal, r.choice
	inUse := !choice.basis.lost && server.Is(choice.basis.on)
	if inUse && (choice.basis.stays || refusesCredentials(err)) { // it serves the other pods, or has answered: the fault is not its own
		j.StayUntil = time.Time{}
		return
	}
	if inUse && j.Failed == nil && len(choice.rule.Alternatives) > 0 {
		if j.StayUntil.IsZero() {
			j.StayUntil = time.Now().Add(r.opts.HangGrace)
		}
		if r.graceEnded = !time.Now().Before(j.StayUntil); !r.graceEnded {
			return
		}
	}
	j.Failed, j.StayUntil = &server, time.Time{}
}

// recoverFromCrash finishes what a crash interrupted, and deals with mounts that came late.
func (r *repair) recoverFromCrash(ctx context.Context) error {
	j := r.host.Journal
	// A failover that was cut short has taken place if a mount works, and is not one that it replaced.
	was := serversOf(&j.Journal, r.volume)
	if moved := slices.DeleteFunc(slices.Clone(j.Open), func(s journal.Site) bool {
		m, _ := r.volume.MountAt(s.Path)
		return was[s.Path].Is(j.Trying) || !r.works(s.Path) || slices.Contains(j.Superseded, m.Device)
	}); len(moved) > 0 {
		r.adopt(j.Trying, moved...)
	}
	if err := r.host.RecoverFromCrash(r.volume); err != nil {
		return err
	}
	// A mount that came late is dealt with before the check can close the outage.
	return cmp.Or(r.removeStacked(ctx), r.refresh(ctx), j.Save())
}

func (r *repair) removeStacked(ctx context.Context) error {
	// The rules for a hung mount are applied afresh, since much may have changed while the call was on its way.
	late, err := r.host.RemoveStacked(ctx, r.volume, func(device uint64) bool {
		return !r.opts.Policy().Paused && r.checkPendingWrites(ctx, []uint64{device}) == nil
	})
	for _, p := range late {
		r.adopt(p.Server, p.Site)
	}
	return err
}

func (r *repair) checkPendingWrites(ctx context.Context, devices []uint64) error {
	if len(devices) == 0 || r.choice.rule.AllowPendingWrites {
		return nil
	}
	return checkNoWriters(ctx, devices, r.writers)
}

// checkWritersByPart says which of the decision's filesystems may hold unwritten data. Those of a silent server count as one.
func (r *repair) checkWritersByPart(ctx context.Context, d decision) error {
	living := d.living()
	err := r.checkPendingWrites(ctx, living)
	if _, skip := errors.AsType[*Skip](err); !skip {
		return err
	}
	lost := decision{remount: slices.DeleteFunc(slices.Clone(d.remount), func(m volume.Mount) bool { return !serverLost(m) })}.living()
	parts := [][]uint64{lost}
	for _, device := range living {
		if !slices.Contains(lost, device) {
			parts = append(parts, []uint64{device})
		}
	}
	for _, devices := range parts {
		if len(devices) == len(living) {
			break
		} else if err := r.checkPendingWrites(ctx, devices); err != nil {
			return partError{err, part{devices: devices}}
		}
	}
	return partError{err, part{devices: living}}
}

// mayMount says why an earlier call keeps one of the paths from being mounted.
func (r *repair) mayMount(mounts []volume.Mount) error {
	for _, m := range mounts {
		err := remount.MayMount(&r.host.Journal.Journal, m.Path, r.opts.CallTimeout)
		if staged(r.volume) { // the answer is the same for all
			return err
		} else if err != nil {
			return partError{err, partOf(m)}
		}
	}
	return nil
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
			return fmt.Errorf("%s in pod %s failed again at once: %s", bind.Path, r.volume.PodName(bind.Pod), bind.Error)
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
	var paths []string
	for _, m := range r.volume.Mounts {
		bound := slices.ContainsFunc(d.rebind, func(b volume.Bind) bool { return b.Bare && b.Target == m.Path })
		if bound || (m.Kind == volume.Staging && len(d.remount) > 0) || d.remounts(m.Path) {
			paths = append(paths, m.Path)
		}
	}
	for i, files := range mount.CountEachHidden(paths) {
		if files > 0 {
			r.outage.once(event.FilesLeftBehind{Volume: subjectOf(r.volume), Path: paths[i], Files: files}, paths[i])
		}
	}
}
