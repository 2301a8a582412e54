package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Monitors are those that answer on the node.
type Monitors struct {
	all []report.Status
	// silence is the error of one that holds its socket and does not answer.
	silence error
	// Own is the one that doctor speaks for. It is nil if none runs in this container.
	Own *Monitor
}

// Monitor is a running monitor, with its working directory and its arguments after "run".
type Monitor struct {
	report.Identity
	Dir  string
	Args []string
}

// FindMonitors prefers as Own the one in front of this driver's socket or, without a socket, the one in front of none.
// Only a monitor in the same mount namespace has the files, the token and the privileges that this process has.
func FindMonitors(ctx context.Context, stateDir, csiAddress string) (found Monitors) {
	answers, _ := control.Statuses(ctx, stateDir) // the state directory has a finding of its own
	for _, a := range answers {
		if a.Err == nil {
			found.all = append(found.all, a.Reply)
		} else {
			found.silence = a.Err
		}
	}
	slices.SortFunc(found.all, func(a, b report.Status) int { return a.Started.Compare(b.Started) })
	for _, s := range found.all {
		line, _ := os.ReadFile(proc.Path(s.PID, "cmdline"))
		args := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		if len(args) < 2 || args[1] != "run" || proc.MountNamespace(s.PID) != proc.MountNamespace(os.Getpid()) {
			continue
		}
		if s.Proxy == csiAddress || (csiAddress == "" && found.Own == nil) {
			dir, _ := os.Readlink(proc.Path(s.PID, "cwd"))
			found.Own = &Monitor{s.Identity, dir, args[2:]}
		}
		if s.Proxy == csiAddress {
			break
		}
	}
	return found
}

func (m Monitors) assess() Finding {
	const topic = "monitor"
	switch {
	case m.Own != nil:
		return well(topic, fmt.Sprintf("process %d runs here, and its flags apply where none is given", m.Own.PID))
	case m.silence != nil: // beside one's own, it may be a killed predecessor that is stuck on a volume
		return Finding{Fail, topic, m.silence.Error(), "it may watch and repair nothing, and these findings are not about its flags",
			"see its log, and restart it if it stays silent"}
	case len(m.all) > 0:
		return Finding{Warn, topic, "the node's monitors run in other containers", "these findings are about this process and its flags, not theirs",
			"run doctor in the monitor's pod"}
	default:
		return well(topic, "none answers, so only the flags that are given apply")
	}
}

func names(heal []string, driver string) bool {
	return slices.Contains(heal, "*") || slices.Contains(heal, driver)
}

// sidecarRepairs reports whether a proxy sees the driver's volumes and repairs them.
func (m Monitors) sidecarRepairs(driver string) bool {
	return slices.ContainsFunc(m.all, func(s report.Status) bool {
		return s.Proxy != "" && names(s.Heals, driver) && slices.ContainsFunc(s.Volumes, func(v report.VolumeStatus) bool { return v.Driver == driver })
	})
}

// failing returns the driver's volumes whose repair is failing at this moment.
func (m Monitors) failing(driver string) (volumes []report.VolumeStatus) {
	for _, s := range m.all {
		for _, v := range s.Volumes {
			if v.Driver == driver && v.Condition == volume.Unhealthy && (v.Stalled || v.Cause == event.AttemptsFail) {
				volumes = append(volumes, v)
			}
		}
	}
	return volumes
}
