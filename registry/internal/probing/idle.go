package probing

import (
	"slices"

	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

// Idle is the few probes that show a healthy volume to be as it was, at no cost for each pod.
type Idle struct {
	always, inTurn []IdleProbe
}

// IdleProbe is a probe on behalf of one path.
type IdleProbe struct {
	// Resolved names the path.
	Resolved string
	Target   watcher.Target
	// Root, if not zero, is what it should find.
	Root watcher.Root
}

// IdleOf follows a check. It reports false if the volume always needs a whole one.
func IdleOf(paths []*observed.Path, file string) (idle Idle, ok bool) {
	groups := filesystems(paths)
	if len(groups) != 1 || groups[0][0].bind != nil || groups[0][0].entry.IsNFS() ||
		slices.ContainsFunc(paths, func(p *observed.Path) bool { return !p.Status.Works() || p.State == observed.Unpublishing }) {
		return idle, false
	}
	lead := groups[0][0]
	target, _ := lead.target()
	idle.always = []IdleProbe{{lead.path.Resolved, target, lead.path.Root}}
	if i := slices.IndexFunc(paths, func(p *observed.Path) bool { return p.Kind == volume.Target }); i >= 0 && file != "" {
		probe := IdleProbe{Resolved: paths[i].Resolved, Target: fileTarget(paths[i], file)}
		if last := paths[i].FileProbe; last != nil {
			probe.Root = last.Usage.Root
		}
		idle.always = append(idle.always, probe)
	}
	for _, same := range distinct(lead, groups[0][1:]) {
		if target, ok := same[0].target(); ok {
			idle.inTurn = append(idle.inTurn, IdleProbe{Resolved: same[0].path.Resolved, Target: target})
		}
	}
	for _, p := range paths {
		for _, sub := range p.Submounts {
			if !sub.Automounted {
				idle.inTurn = append(idle.inTurn, IdleProbe{Resolved: p.Resolved, Target: targetOf(sub.Entry, sub.Path, 0)})
			}
		}
	}
	return idle, true
}

// Probes returns those of one poll. The first is of the volume's root.
func (i Idle) Probes(turn int) []IdleProbe {
	if len(i.inTurn) == 0 {
		return i.always
	}
	return append(slices.Clip(i.always), i.inTurn[turn%len(i.inTurn)])
}

// Passed reports whether the result is as it was.
func (p IdleProbe) Passed(result *watcher.Result) bool {
	return result != nil && result.Err == nil && !result.Usage.Root.Unlinked && (p.Root == watcher.Root{} || p.Root == result.Usage.Root)
}
