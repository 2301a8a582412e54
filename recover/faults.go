package recover

import (
	"maps"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// faults sums up a volume's state, for telling whether a wait was for another.
type faults struct {
	mounts     map[string]mountState
	staleBinds map[staleBind]bool
}

type mountState struct {
	reason event.Reason
	layers int
	origin origin
	busy   bool
}

// origin says whose fault a path's reason is.
type origin int

const (
	// untold is for a path that has not been probed, or whose pod is leaving.
	untold origin = iota
	// inherited is for the bind of a faulty staging path.
	inherited
	own
)

func originOf(v volume.Volume, m volume.Mount) origin {
	switch {
	case m.Kind == volume.Target && staged(v) && v.Mounts[0].Faulty():
		return inherited
	case m.Unknown || m.Pod.State == volume.PodLeaving:
		return untold
	default:
		return own
	}
}

type staleBind struct {
	container, path string
	dead            bool
}

func faultsOf(s situation) faults {
	v := s.volume
	f := faults{mounts: make(map[string]mountState, len(v.Mounts)), staleBinds: map[staleBind]bool{}}
	for _, m := range v.Mounts {
		state := mountState{m.Reason, m.Layers, originOf(v, m), s.busy(m.Path) != nil}
		if serverLost(m) { // CIFS goes from one of these to the other, and back
			state.reason = event.Unreachable
		}
		f.mounts[m.Path] = state
	}
	for _, bind := range v.Binds {
		if bind.Reason == event.StaleBind {
			f.staleBinds[staleBind{bind.Container.ID, bind.Path, bind.Dead}] = true
		}
	}
	return f
}

func (f faults) same(other faults) bool {
	return maps.Equal(f.mounts, other.mounts) && maps.Equal(f.staleBinds, other.staleBinds)
}

// newSince reports whether a mount has failed, fails in another way, or still fails now that
// its staging path works. A pod that comes or goes is no new fault.
func (f faults) newSince(before faults) bool {
	for path, now := range f.mounts {
		was := before.mounts[path]
		if now.origin == own && now.reason != "" && (was.origin == inherited || (was.origin == own && now.reason != was.reason)) {
			return true
		}
	}
	return false
}
