package podfault

import (
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// holders returns the containers that these references come from. It returns
// none until the pod's mounts work, since a file could not yet be opened again.
func holders(p *observed.Path, held []proc.Reference) (found []volume.Holder) {
	if !p.Status.Works() || p.Faulty() || p.Incomplete {
		return nil
	}
	containers := map[int]string{} // by PID
	for _, r := range held {
		if _, known := containers[r.PID]; !known {
			pod, container := proc.ContainerOf(r.PID)
			if pod != p.Pod { // it has ended
				continue
			}
			containers[r.PID] = container
		}
		i := slices.IndexFunc(found, func(h volume.Holder) bool { return h.Container == containers[r.PID] })
		if i < 0 {
			i, found = len(found), append(found, volume.Holder{Target: p.Path, Container: containers[r.PID]})
		}
		for _, m := range p.OldMounts {
			if m.MountID == r.MountID && m.Replaced.After(found[i].Replaced) {
				found[i].Replaced = m.Replaced
			}
		}
	}
	return found
}
