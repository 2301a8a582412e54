package recover

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/recover/internal/remount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// decision is what to do about a volume's condition.
type decision struct {
	// remount has the staging path first.
	remount []volume.Mount
	// rebind holds the binds that are stale, or will be after the remount.
	rebind []volume.Bind
	// following holds the filesystems of target paths that are alive, and must move once the staging path has a new one.
	following []uint64
	// restageFrom, if set, is a target path of which the staging path gets a bind, in place of a call to the driver.
	restageFrom string
	// skip says why some fault is left alone.
	skip *Skip
	// graceEnds is when the first hang that is left alone will have had its grace.
	graceEnds time.Time
	// otherServers is true if paths on another server than those in remount are to be mounted again too.
	otherServers bool
	// podName is set once the decision is confirmed, for its description.
	podName func(uid string) string
}

// leave notes a fault that is left alone. That of a pod which is going away matters least.
func (d *decision) leave(skip *Skip) {
	if skip == nil {
		return
	}
	if d.skip == nil || (d.skip.Cause == event.PodTerminating && skip.Cause != event.PodTerminating) {
		d.skip = skip
	}
	if skip.Cause == event.HangGrace && (d.graceEnds.IsZero() || skip.until.Before(d.graceEnds)) {
		d.graceEnds = skip.until
	}
}

func (d decision) empty() bool { return len(d.remount) == 0 && len(d.rebind) == 0 }

func (d decision) remounts(path string) bool {
	return slices.ContainsFunc(d.remount, func(m volume.Mount) bool { return m.Path == path })
}

// living returns the devices that the decision replaces although they may yet write.
func (d decision) living() []uint64 {
	devices := slices.Clone(d.following)
	for _, m := range d.remount {
		if remount.MayHoldWrites(m) {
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

// describe lists the steps, for a person who asked for an attempt.
func (d decision) describe(server journal.Server) (steps []string) {
	from := ""
	if server.Number > 0 {
		from = fmt.Sprintf(" from alternative %d", server.Number)
	}
	for _, m := range d.remount {
		verb := map[volume.MountKind]string{volume.Staging: "stage", volume.Target: "publish"}[m.Kind]
		if m.Kind == volume.Staging && d.restageFrom != "" {
			steps = append(steps, fmt.Sprintf("bind %s at %s, and probe it", d.restageFrom, m.Path))
			continue
		}
		steps = append(steps, fmt.Sprintf("detach %s (%s), %s it again%s, and probe it", m.Path, m.Reason, verb, from))
	}
	for _, bind := range d.rebind {
		where := "kubelet's subPath bind " + bind.Path
		if bind.Container.ID != "" {
			where = fmt.Sprintf("%s in the container of process %d (pod %s)", bind.Path, bind.Container.PIDs[0], d.podName(bind.Pod))
		}
		steps = append(steps, "replace "+where)
	}
	return steps
}

// sourceOf returns what a bind is given a copy of: its target path. But a new mount there could hold up the teardown
// of a pod that is going away, so its containers get the same directory from the staging path. That copy ends with them.
func sourceOf(v volume.Volume, bind volume.Bind) volume.Origin {
	target, _ := v.MountAt(bind.Target)
	if target.Pod.State == volume.PodLeaving && target.StagedAt != "" && bind.Container.ID != "" && v.Mounts[0].Kind == volume.Staging {
		return volume.Origin{Target: v.Mounts[0].Path, SubPath: path.Join(target.StagedAt, bind.SubPath)}
	}
	return bind.Origin
}

// Skip is the error that says why a repair was not made.
type Skip struct {
	Cause  event.Cause
	Detail string
	// until is when the cause lapses by itself, if it does.
	until time.Time
}

func (s *Skip) Error() string { return string(s.Cause) + ": " + s.Detail }

func skipf(cause event.Cause, format string, args ...any) *Skip {
	return &Skip{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

// asSkip turns those errors of the internal packages into a Skip that are no failure of an attempt.
func asSkip(err error) error {
	if state, ok := errors.AsType[journal.StateError](err); ok {
		return skipf(event.StateUnusable, "%v", state)
	}
	if pending, ok := errors.AsType[remount.PendingError](err); ok {
		return skipf(event.MountPending, "%v", pending)
	}
	return err
}
