package registry

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// subject is a mount or bind whose health a probe decides.
type subject struct {
	look   *look
	bind   *sighting // nil for the look's own mount
	entry  mount.Entry
	result watcher.Result
}

// filesystem groups the subjects that one probe speaks for. Mounts of different
// NFS exports can share a device number, and one may be stale while another is well.
type filesystem struct {
	device uint64
	export string
}

// measurement is what a check learnt beside health.
type measurement struct {
	usage watcher.Usage
	took  time.Duration
	known bool // whether usage is
}

var errNotAsked = errors.New("not probed")

// probe asks each of the volume's filesystems, side by side, and sets the verdicts.
func (v *Volumes) probe(ctx context.Context, vol *tracked, looks []*look) measurement {
	v.mu.Lock()
	thorough := vol.changed || vol.outage != nil || vol.rota == 0
	vol.changed = false
	vol.rota++
	rota, lateBy, superseded := vol.rota, vol.lateBy, vol.superseded
	v.mu.Unlock()

	groups := group(looks)
	var probes sync.WaitGroup
	for i, members := range groups {
		ask := func() { v.askFilesystem(ctx, vol, members, thorough, rota) }
		if i == len(groups)-1 {
			ask()
		} else {
			probes.Go(ask)
		}
	}
	probes.Wait()

	var m measurement
	subjects := slices.Concat(groups...)
	for _, s := range subjects {
		if s.bind == nil {
			s.look.judge(s.result, lateBy)
			m.took = max(m.took, s.result.Took)
			if s.result.Err == nil && !m.known {
				m.usage, m.known = s.result.Usage, true
			}
		}
	}
	markLeftBehind(looks, superseded)
	for _, s := range subjects {
		if s.bind != nil {
			s.bind.judge(s.look, s.result, superseded)
		}
	}
	return m
}

// group lists each filesystem's subjects, those on the host first.
func group(looks []*look) [][]*subject {
	var groups [][]*subject
	index := map[filesystem]int{}
	add := func(s *subject, of mount.Entry) {
		s.result.Err = errNotAsked
		key := filesystem{device: s.entry.Device}
		if s.entry.IsNFS() {
			key.export = of.Subtree()
		}
		i, found := index[key]
		if !found {
			i, groups = len(groups), append(groups, nil)
			index[key] = i
		}
		groups[i] = append(groups[i], s)
	}
	for _, l := range looks {
		if l.mounted && !l.leaving {
			add(&subject{look: l, entry: l.entry.Entry}, l.entry.Entry)
		}
	}
	for _, l := range looks {
		for i := range l.seen {
			add(&subject{look: l, bind: &l.seen[i], entry: l.seen[i].entry}, l.entry.Entry)
		}
	}
	return groups
}

// askFilesystem probes the first member that can be probed, and lets its answer stand for all.
//
// On NFS that holds only for silence. A stale mount and its fresh successor look
// the same in the table, so each is probed after a change, and one in turn otherwise.
func (v *Volumes) askFilesystem(ctx context.Context, vol *tracked, members []*subject, thorough bool, rota int) {
	lead := slices.IndexFunc(members, func(s *subject) bool {
		s.result = v.ask(ctx, vol, s)
		return !errors.Is(s.result.Err, errNotAsked) && !errors.Is(s.result.Err, watcher.ErrMoved)
	})
	if lead < 0 {
		return
	}
	answer, rest := members[lead].result, members[lead+1:]
	each := members[lead].entry.IsNFS() && (answer.Err == nil || answer.Reason == event.Stale)
	for i, s := range rest {
		s.result = answer
		if each && (thorough || answer.Err != nil || i == rota%len(rest)) {
			if own := v.ask(ctx, vol, s); !errors.Is(own.Err, errNotAsked) {
				s.result = own
			}
			if s.result.Reason == event.Stale && answer.Err == nil && v.ask(ctx, vol, members[lead]).Reason == event.Stale {
				v.askFilesystem(ctx, vol, members, true, rota) // the export went after the first had its answer
				return
			}
			if lost := s.result; lost.Reason == event.Unresponsive || lost.Reason == event.Unreachable {
				for _, member := range members { // the server went silent after the first had its answer
					member.result = lost
				}
				return
			}
		}
	}
}

func (v *Volumes) ask(ctx context.Context, vol *tracked, s *subject) watcher.Result {
	target := watcher.Target{Path: s.look.path, Device: s.entry.Device, BlockBacked: s.entry.BlockBacked()}
	if s.bind != nil {
		// The way to an enclosed bind leads through another volume, so only NFS is worth the
		// doubt. Kubelet unmounts its own binds without telling the proxy.
		if (s.bind.Enclosed && !s.entry.IsNFS()) || (s.bind.Container.ID == "" && len(s.look.processes.Containers) == 0 && s.entry.Device == s.look.entry.Device) {
			return watcher.Result{Err: errNotAsked}
		}
		target.Path, target.PID = s.bind.Path, s.bind.pid
	}
	done, ok := v.touch(s.look.live)
	if !ok {
		return watcher.Result{Err: errNotAsked}
	}
	result := v.prober.Probe(ctx, target, watcher.Hooks{Released: done, Late: func(took time.Duration) {
		v.mu.Lock()
		defer v.mu.Unlock()
		if vol.lateBy = took; vol.last.Reason != event.Slow {
			v.wake(vol)
		}
	}})
	if s.bind != nil && s.bind.Enclosed && result.Err != nil && result.Reason != event.Stale {
		return watcher.Result{Err: errNotAsked}
	}
	if result.Reason != "" && target.PID == 0 && !v.stillThere(s.look.live, target) {
		result = watcher.Result{Err: watcher.ErrMoved}
	}
	if errors.Is(result.Err, watcher.ErrMoved) {
		v.tableChanged.Send()
	}
	return result
}

// stillThere tells a fault from an unmount: a probe's clone outlives the mount, and sees its daemon end.
func (v *Volumes) stillThere(r *record, target watcher.Target) bool {
	done, ok := v.touch(r)
	if !ok {
		return false
	}
	defer done()
	point, err := mount.Stat(target.Path)
	return err == nil && point.Mounted && (point.Device == target.Device || point.Device == 0)
}
