package conditions

import (
	"fmt"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// state is how one pod's mount stands, from the best to the worst.
type state int

const (
	unchecked state = iota // the inventory has not reported it yet
	working
	unknown   // it cannot be probed
	uncertain // it has a fault that may yet prove to be a teardown
	faulty
)

// finding is what the last check of a volume says about one pod's mount.
type finding struct {
	state state
	// reason and clause are set for a fault. The clause is its part of the condition's message.
	reason, clause string
}

func findingAt(v volume.Volume, m volume.Mount) finding {
	fault, health := m.Pod.Fault, v.HealthAt(m.Path)
	switch {
	case fault.RestartNeeded:
		return finding{faulty, reasonRestartNeeded, fmt.Sprintf("volume %s %s (%s)", m.Name, restartWords, fault.Cause)}
	case v.Condition == volume.Unhealthy && health.Faulty():
		return finding{faulty, string(v.Reason), fmt.Sprintf("volume %s is unhealthy", m.Name)}
	case fault.Faulty() && !fault.Ignored:
		return finding{faulty, string(health.Reason), fmt.Sprintf("volume %s is not yet usable by this pod (%s)", m.Name, fault.Cause)}
	case m.Faulty():
		return finding{state: uncertain}
	case m.Unknown:
		return finding{state: unknown}
	default:
		return finding{state: working}
	}
}

// mountedNames returns kubelet's names for those of a pod's CSI volumes that are mounted and have
// their data. The inventory is sure to report these, but lists a volume only after its first check.
func mountedNames(table mount.Table, uid string) (names []string) {
	for _, entry := range table {
		if place, ok := kubeletdir.ParseTarget(entry.Path); ok && place.Pod == uid {
			if _, err := kubeletdir.ReadData(entry.Path); err == nil {
				names = append(names, place.Name)
			}
		}
	}
	return names
}
