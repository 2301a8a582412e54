package report

import (
	"cmp"
	"slices"

	"github.com/csi-medic/csi-medic/registry/volume"
)

// Namer returns the names of a target path's pod and claim, as far as they are known. It does not wait.
type Namer func(target volume.Mount) volume.Names

// Apply fills in the names that a volume lacks. The inventory asks for them only after a fault.
func (name Namer) Apply(v volume.Volume) volume.Volume {
	if name == nil {
		return v
	}
	v.Mounts = slices.Clone(v.Mounts)
	for i, m := range v.Mounts {
		if had := m.Pod.Names; m.Pod.UID != "" && had.Claim == "" {
			v.Mounts[i].Pod.Names = cmp.Or(name(m), had)
		}
	}
	return v
}

// NamesKnownTo returns a Namer for a process that has no API server, from monitors that may have one.
func NamesKnownTo(monitors []Status) Namer {
	type use struct{ uid, persistentVolume string }
	known := map[use]volume.Names{}
	for _, m := range monitors {
		for _, v := range m.Volumes {
			for _, u := range v.Users {
				if u.Name != "" {
					known[use{u.UID, u.PersistentVolume}] = volume.Names{Namespace: u.Namespace, Name: u.Name, Claim: u.Claim}
				}
			}
		}
	}
	return func(target volume.Mount) volume.Names {
		return known[use{target.Pod.UID, persistentVolumeOf(target)}]
	}
}

func persistentVolumeOf(target volume.Mount) string {
	if target.Ephemeral {
		return ""
	}
	return target.Name
}

// Named fills in the names that a monitor without the API server lacks.
func (v VolumeStatus) Named(name Namer) VolumeStatus {
	v.Users, v.PodFaults, v.PodNames = slices.Clone(v.Users), slices.Clone(v.PodFaults), slices.Clone(v.PodNames)
	for i, u := range v.Users {
		names := name(volume.Mount{Pod: volume.Pod{UID: u.UID}, Name: u.PersistentVolume})
		if u.Name != "" || names.Name == "" {
			continue
		}
		v.Users[i].Namespace, v.Users[i].Name, v.Users[i].Claim = names.Namespace, names.Name, names.Claim
		podName := names.Namespace + "/" + names.Name
		v.PodNames = append(v.PodNames, podName)
		for j, f := range v.PodFaults {
			if f.Pod == u.UID {
				v.PodFaults[j].PodName = podName
			}
		}
	}
	slices.Sort(v.PodNames)
	v.PodNames = slices.Compact(v.PodNames)
	return v
}
