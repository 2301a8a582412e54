package outage

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/registry/internal/classify"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Tracker is what has been said of one volume. The zero value has said nothing.
type Tracker struct {
	// Began, if set, returns when an outage that opens was first seen by an earlier run, or else the zero time.
	Began func(volume.Volume) time.Time

	open    *outage
	unknown bool
	pods    podTracker
}

// outage lasts from a VolumeUnhealthy to its VolumeRecovered or VolumeRemoved.
type outage struct {
	id    string
	began time.Time
	// opened is the reason that it began with.
	opened event.Reason
	// subject names all the pods that it has affected, and that are still there.
	subject    event.Volume
	action     event.Action
	daemonDied bool
	// openFiles and workingDirs are what a repair has counted itself.
	openFiles, workingDirs int
}

// Open returns the open outage's name and first reason, and the pods that it has affected.
func (t *Tracker) Open() (id string, reason event.Reason, pods []string) {
	if t.open == nil {
		return "", "", nil
	}
	return t.open.id, t.open.opened, t.open.subject.Pods
}

// actions runs from the least to the most that a repair can have done.
var actions = []event.Action{event.ActionNone, event.ActionContainers, event.ActionRemount, event.ActionFailover}

// Repaired adds to what the open outage's closing event will report.
func (t *Tracker) Repaired(action event.Action, openFiles, workingDirs int) {
	if o := t.open; o != nil {
		if slices.Index(actions, action) > slices.Index(actions, o.action) {
			o.action = action
		}
		o.openFiles, o.workingDirs = o.openFiles+openFiles, o.workingDirs+workingDirs
	}
}

// Advance takes the result of a check, names its outage in now, and returns the events that are due.
func (t *Tracker) Advance(now *volume.Volume, result classify.Result, paths []*observed.Path) (events []event.Event) {
	if now.Condition == volume.Unhealthy {
		events = t.keepOpen(now, paths)
	}
	if o := t.open; o != nil && !o.daemonDied && slices.ContainsFunc(paths, func(p *observed.Path) bool { return p.DaemonDied }) {
		o.daemonDied = true
		events = append(events, event.WritesMayBeLost{Volume: o.subject})
	}
	if unknown := result.Unknown != ""; unknown != t.unknown {
		if t.unknown = unknown; unknown {
			events = append(events, event.VolumeUnknown{Volume: now.Subject(now.Pods()), Error: result.Unknown})
		}
	}
	events = append(events, t.pods.advance(*now, paths)...)
	if now.Condition != volume.Unhealthy && t.open != nil {
		events = append(events, t.close(*now, result, paths))
	}
	return events
}

func (t *Tracker) keepOpen(now *volume.Volume, paths []*observed.Path) (events []event.Event) {
	opening := t.open == nil
	if opening {
		t.open = &outage{id: strings.ToLower(rand.Text()[:12]), began: time.Now(), opened: now.Reason, action: event.ActionNone}
		if t.Began != nil {
			now.Since = cmp.Or(t.Began(*now), now.Since)
			t.open.began = now.Since
		}
	}
	o := t.open
	now.Outage = o.id
	pods := slices.DeleteFunc(now.Pods(), func(pod string) bool { return !slices.Contains(o.subject.Pods, pod) })
	if opening || slices.ContainsFunc(paths, (*observed.Path).Faulty) {
		pods = append(pods, now.AffectedPods()...)
		slices.Sort(pods)
	}
	o.subject = now.Subject(slices.Compact(pods))
	if opening {
		events = append(events, event.VolumeUnhealthy{Volume: o.subject, Error: now.Error})
	}
	return events
}

func (t *Tracker) close(now volume.Volume, result classify.Result, paths []*observed.Path) event.Event {
	o := t.open
	t.open, o.subject.Reason = nil, o.opened
	downtime := event.Duration(time.Since(o.began))
	if result.Unused {
		return event.VolumeRemoved{Volume: o.subject, Downtime: downtime}
	}

	now.Reason, now.Outage = o.opened, o.id
	recovered := event.VolumeRecovered{Downtime: downtime, Action: o.action, OpenFiles: o.openFiles, WorkingDirs: o.workingDirs}
	well := slices.DeleteFunc(now.Pods(), func(pod string) bool { return !slices.Contains(o.subject.Pods, pod) })
	containers := map[string]struct{}{}
	for _, p := range paths {
		if p.Fault.Faulty() {
			well = slices.DeleteFunc(well, func(pod string) bool { return pod == p.Pod })
			t.pods.leaveOut(now, p)
		}
		if p.Kind == volume.Target && p.Pod == "" {
			recovered.Unexamined = append(recovered.Unexamined, p.Path)
		}
		for _, bind := range p.Binds {
			if bind.Container.ID != "" && !bind.Faulty() {
				containers[bind.Container.ID] = struct{}{}
			}
		}
		recovered.OpenFiles += p.OpenFiles
		recovered.WorkingDirs += p.WorkingDirs
	}
	recovered.Volume, recovered.Containers = now.Subject(well), len(containers)
	return recovered
}
