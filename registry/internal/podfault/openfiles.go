package podfault

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	// searchTimeout bounds the search of a pod's processes, which one that is stuck can hold up.
	searchTimeout = 5 * time.Second
	// maxNamed and maxPath keep the detail within the 1,024 bytes of a Kubernetes Event.
	maxNamed = 4
	maxPath  = 120
)

// openFiles looks for what the pod's processes have on old mounts, and forgets the mounts that none has.
func (f *Finder) openFiles(ctx context.Context, p *observed.Path) volume.PodFault {
	mounts := map[int]uint64{}
	for _, m := range p.OldMounts {
		if cutOff(p, m) {
			mounts[m.MountID] = m.Device
		}
	}
	if len(mounts) == 0 {
		return volume.PodFault{}
	}
	held, complete := f.search.run(ctx, p.Processes, mounts)
	// A process that ends under the search has let go, but its pod may be on its way out. The next check can tell.
	if len(held) == 0 && p.Fault.Cause == event.OpenFiles && anyExiting(p.Processes) {
		return p.Fault
	}
	if complete && !p.Incomplete {
		p.OldMounts = slices.DeleteFunc(p.OldMounts, func(m observed.OldMount) bool {
			return cutOff(p, m) && !slices.ContainsFunc(held, func(r proc.Reference) bool { return r.MountID == m.MountID })
		})
	} else if len(held) == 0 {
		if last := unchanged(p, event.OpenFiles); last.Faulty() {
			return last
		}
		return volume.PodFault{Cause: event.OpenFiles, Detail: "the pod's processes could not be searched for files on the old mount"}
	}
	// Its mount stays on the list, since whoever carries it may let go.
	held = slices.DeleteFunc(held, func(r proc.Reference) bool { return f.Carried != nil && f.Carried(r) })
	if len(held) == 0 {
		return volume.PodFault{}
	}

	p.Holders = holders(p, held)
	var named []string
	for _, r := range held {
		if r.Use == proc.Descriptor || r.Use == proc.Mapping {
			p.OpenFiles++
		} else {
			p.WorkingDirs++
		}
		if len(named) < maxNamed {
			if name := fmt.Sprintf("%s has its %s %q", proc.Describe(r.PID), r.Use, pathInContainer(p, r)); !slices.Contains(named, name) {
				named = append(named, name)
			}
		}
	}
	return restart(event.OpenFiles, "still on the old mount (%d in all): %s", len(held), strings.Join(named, "; "))
}

func anyExiting(pod proc.Pod) bool {
	return slices.ContainsFunc(pod.Containers, func(c proc.Container) bool { return slices.ContainsFunc(c.PIDs, proc.Exiting) })
}

func pathInContainer(p *observed.Path, r proc.Reference) string {
	name := r.Path
	if _, attached := p.Visible[r.MountID]; !attached {
		i := slices.IndexFunc(p.OldMounts, func(m observed.OldMount) bool { return m.MountID == r.MountID })
		name = path.Join(p.OldMounts[i].Path, name)
	}
	if len(name) > maxPath {
		return "…" + strings.ToValidUTF8(name[len(name)-maxPath:], "")
	}
	return name
}

// search keeps at most one search of a volume's pods under way.
type search struct{ busy atomic.Bool }

func (s *search) run(ctx context.Context, pod proc.Pod, mounts map[int]uint64) (held []proc.Reference, complete bool) {
	if s.busy.Swap(true) {
		return nil, false
	}
	type result struct {
		held   []proc.Reference
		failed bool
	}
	done := make(chan result, 1)
	go func() { // it ends with its last read, which no context can cut short
		var r result
		for _, c := range pod.Containers {
			for _, pid := range c.PIDs {
				found, err := proc.References(pid, mounts)
				r.held, r.failed = append(r.held, found...), r.failed || err != nil
			}
		}
		s.busy.Store(false)
		done <- r
	}()
	ctx, cancel := awake.WithTimeout(ctx, searchTimeout)
	defer cancel()
	select {
	case r := <-done:
		return r.held, !r.failed
	case <-ctx.Done():
		return nil, false
	}
}
