package eviction

import (
	"cmp"
	"slices"
	"sync"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// troubled holds the volumes that have an open outage or a pod that needs a restart.
type troubled struct {
	mu      sync.Mutex
	volumes map[volume.ID]situation
}

// update takes a volume's last check, and returns the pods that have newly come into question.
func (t *troubled) update(v volume.Volume) (uids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	was := t.volumes[v.ID]
	if v.Condition != volume.Unhealthy && !slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool { return m.Pod.Fault.RestartNeeded }) {
		delete(t.volumes, v.ID)
		return nil
	}
	now := situation{volume: v}
	if was.volume.Outage == v.Outage {
		now.stalledPods = was.stalledPods
	}
	t.volumes[v.ID] = now
	for _, m := range v.Mounts {
		before, known := was.volume.MountAt(m.Path)
		if m.Pod.UID != "" && (!known || before.Pod.Fault.RestartNeeded != m.Pod.Fault.RestartNeeded) {
			uids = append(uids, m.Pod.UID)
		}
	}
	return uids
}

// of returns the situation of each of a pod's troubled volumes.
func (t *troubled) of(uid string, progress func(volume.ID) repair.Progress) (all []situation) {
	t.mu.Lock()
	for _, s := range t.volumes {
		if slices.ContainsFunc(s.volume.Mounts, func(m volume.Mount) bool { return m.Pod.UID == uid }) {
			all = append(all, s)
		}
	}
	t.mu.Unlock()
	for i := range all {
		s := &all[i]
		if s.progress = progress(s.volume.ID); s.stalled() && s.stalledPods == nil {
			s.stalledPods = s.volume.AffectedPods()
			t.noteStall(*s)
		}
	}
	slices.SortFunc(all, func(a, b situation) int {
		return cmp.Or(cmp.Compare(a.volume.ID.Driver, b.volume.ID.Driver), cmp.Compare(a.volume.ID.Handle, b.volume.ID.Handle))
	})
	return all
}

func (t *troubled) noteStall(s situation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now, ok := t.volumes[s.volume.ID]; ok && now.volume.Outage == s.volume.Outage {
		now.stalledPods = s.stalledPods
		t.volumes[s.volume.ID] = now
	}
}
