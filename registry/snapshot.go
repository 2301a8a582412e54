package registry

import (
	"maps"
	"slices"

	"github.com/csi-medic/csi-medic/registry/internal/attribution"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// snapshot is a check's copy of a volume, taken at one moment.
type snapshot struct {
	paths []*observed.Path
	// live has the record that each path was copied from.
	live map[*observed.Path]*record
	// targets has, for some pods, the target paths of all their volumes.
	targets map[string][]attribution.Target
	table   tableFacts
	changed bool
	late    lateResults
}

// lateResults has, by device, the last result that came after the probe's timeout.
type lateResults map[uint64]watcher.Result

// pods returns the UIDs of the volume's pods, and whether any may hold an old mount.
func (inv *inventory) pods(vol *tracked) (uids []string, holding bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, r := range vol.records {
		if r.Pod != "" && !slices.Contains(uids, r.Pod) {
			uids = append(uids, r.Pod)
		}
		holding = holding || len(r.OldMounts) > 0
	}
	return uids, holding
}

// snapshot first lets restore add to each record. It copies the other target paths of the pods that have containers.
func (inv *inventory) snapshot(vol *tracked, restore func(*observed.Record), hasContainers func(pod string) bool) snapshot {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	s := snapshot{
		live: map[*observed.Path]*record{}, targets: map[string][]attribution.Target{},
		table: inv.table, changed: vol.changed, late: maps.Clone(vol.late),
	}
	vol.changed = false
	for _, r := range vol.records {
		restore(&r.Record)
		p := &observed.Path{Record: r.Record}
		s.paths, s.live[p] = append(s.paths, p), r
	}
	for _, r := range vol.records {
		if s.targets[r.Pod] == nil && (hasContainers(r.Pod) || len(r.SubPaths) > 0) {
			s.targets[r.Pod] = inv.targets(r.Pod)
		}
	}
	return s
}

// targets copies the target paths of all a pod's volumes. The caller holds mu.
func (inv *inventory) targets(uid string) (targets []attribution.Target) {
	for _, r := range inv.byPod[uid] {
		targets = append(targets, attribution.Target{Record: r.Record, Staging: r.tracked.staging()})
	}
	return targets
}

// pod returns what attribution needs to read a pod's containers. It first lets restore add to the volume's records.
func (inv *inventory) pod(uid string, vol *tracked, restore func(*observed.Record)) attribution.Pod {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, r := range inv.byPod[uid] {
		if r.tracked == vol {
			restore(&r.Record)
		}
	}
	return attribution.Pod{Targets: inv.targets(uid), Owners: inv.table.owners}
}

func (inv *inventory) generation() int {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.table.generation
}

// commit copies what a check has learnt to the records, and returns the paths that are in use.
// The caller holds mu.
func (inv *inventory) commit(vol *tracked, s snapshot) (inUse []*observed.Path) {
	vol.fuse = nil
	for _, p := range s.paths {
		r := s.live[p]
		if inv.records[r.Resolved] != r {
			continue
		}
		// The table or a call may have moved on meanwhile; another check then follows.
		current := r.Mounted == p.Mounted && r.Top.Device == p.Top.Device && r.State == p.State
		if p.Gone && current && r.calls == 0 {
			inv.drop(r)
			continue
		}
		if p.State = r.State; !current {
			p.Status, p.Replaced = r.Status, p.Replaced || r.Replaced
		}
		r.History = p.History
		if p.InUse() && (!p.Missing || p.State != observed.Unpublishing) {
			inUse = append(inUse, p)
		}
	}
	maps.DeleteFunc(vol.late, func(device uint64, _ watcher.Result) bool {
		_, known := s.late[device] // one that came during the check is for the next
		return known && !slices.ContainsFunc(s.paths, func(p *observed.Path) bool {
			return p.Top.Device == device && (p.Probe == nil || p.Probe.Reason == event.Unresponsive)
		})
	})
	return inUse
}
