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
	// own is true if a change of the reason would be the path's own: it has been
	// probed, its pod stays, and it is not the bind of a faulty staging path.
	own  bool
	busy bool
}

type staleBind struct {
	container, path string
	dead            bool
}

func faultsOf(s situation) faults {
	v := s.volume
	f := faults{mounts: make(map[string]mountState, len(v.Mounts)), staleBinds: map[staleBind]bool{}}
	for _, m := range v.Mounts {
		follows := m.Kind == volume.Target && staged(v) && v.Mounts[0].Faulty()
		state := mountState{m.Reason, m.Layers, !m.Unknown && m.Pod.State != volume.PodLeaving && !follows, s.busy(m.Path) != nil}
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

// newSince reports whether a mount has failed, or fails in another way. A pod that comes or goes is no new fault.
func (f faults) newSince(before faults) bool {
	for path, now := range f.mounts {
		if was := before.mounts[path]; was.own && now.own && now.reason != "" && now.reason != was.reason {
			return true
		}
	}
	return false
}
