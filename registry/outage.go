package registry

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// outage lasts from a VolumeUnhealthy to its VolumeRecovered or VolumeRemoved.
type outage struct {
	id    string
	began time.Time
	// opened is the reason that it began with, and pods are all that it has touched.
	opened  event.Reason
	pods    []string
	subject event.Volume
	outcome Outcome
}

// actions runs from the least to the most that a repair can have done.
var actions = []event.Action{event.ActionNone, event.ActionContainers, event.ActionRemount, event.ActionFailover}

func (o *outage) add(outcome Outcome) {
	if slices.Index(actions, outcome.Action) > slices.Index(actions, o.outcome.Action) {
		o.outcome.Action = outcome.Action
	}
	o.outcome.OpenFiles += outcome.OpenFiles
	o.outcome.WorkingDirs += outcome.WorkingDirs
}

// openOutage opens an outage unless one is open, and names it in now.
func (vol *tracked) openOutage(now *Volume) (events []event.Event) {
	opening := vol.outage == nil
	if opening {
		id := strings.ToLower(rand.Text()[:12])
		vol.outage = &outage{id: id, began: time.Now(), opened: now.Reason, outcome: Outcome{Action: event.ActionNone}}
	}
	o := vol.outage
	now.Outage = o.id
	o.pods = slices.DeleteFunc(slices.Clone(o.pods), func(pod string) bool { return !slices.Contains(now.Pods(), pod) })
	for _, pod := range now.AffectedPods() {
		o.pods = slices.Compact(slices.Sorted(slices.Values(append(o.pods, pod))))
	}
	o.subject = now.Subject(append([]string{}, o.pods...))
	if opening {
		events = append(events, event.VolumeUnhealthy{Volume: o.subject, Error: now.Error})
	}
	return events
}

// closing returns the keys of the event that closes the outage.
func (vol *tracked) closing() (event.Volume, event.Duration) {
	o := vol.outage
	vol.outage, vol.superseded = nil, nil
	o.subject.Reason = o.opened
	return o.subject, event.Duration(time.Since(o.began))
}

func (vol *tracked) abandonOutage() []event.Event {
	subject, downtime := vol.closing()
	return []event.Event{event.VolumeRemoved{Volume: subject, Downtime: downtime}}
}

// closeOutage closes the outage if one is open. A pod whose containers we cannot
// look into is named first, if the mount that they hold has been replaced.
func (vol *tracked) closeOutage(now Volume, looks []*look, seesNode bool) (events []event.Event) {
	defer func() {
		for _, l := range looks {
			l.live.replaced = false
		}
	}()
	if vol.outage == nil {
		return nil
	}
	outcome := vol.outage.outcome
	subject, downtime := vol.closing()
	now.Reason, now.Outage = subject.Reason, subject.Outage
	containers := map[string]struct{}{}
	for _, l := range looks {
		for _, bind := range l.binds {
			if bind.Container.ID != "" {
				containers[bind.Container.ID] = struct{}{}
			}
		}
		needed := event.PodRestartNeeded{Volume: now.Subject([]string{l.pod})}
		switch {
		case l.pod == "" || !l.live.replaced:
			continue
		case l.processes.Sandboxed:
			needed.Cause, needed.Detail = event.Sandboxed, "the pod runs in a sandbox, which keeps the old mount"
		case l.processes.Hidden || (!seesNode && len(l.processes.Containers) == 0):
			needed.Cause, needed.Detail = event.ContainersHidden, "the pod's containers cannot be seen; give the monitor hostPID and privileges"
		default:
			continue
		}
		events = append(events, needed)
	}
	subject.Server = now.Subject(nil).Server
	return append(events, event.VolumeRecovered{
		Volume: subject, Downtime: downtime, Action: outcome.Action,
		Containers: len(containers), OpenFiles: outcome.OpenFiles, WorkingDirs: outcome.WorkingDirs,
	})
}
