package report

import (
	"slices"

	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Summarize says what is wrong on the node. It calls monitors, which returns the status of
// each on the node, only if another may be the one that repairs a volume.
func Summarize(s Status, monitors func() []Status) summary.Node {
	node := summary.Node{
		Name: s.Node, Zone: s.Zone, Version: s.Version, Volumes: len(s.Volumes), Paused: s.Paused, ConfigRejected: s.ConfigError != "",
	}
	for _, watch := range s.Degraded {
		node.Degraded = append(node.Degraded, watch.Source)
	}
	node.Degraded = slices.Compact(node.Degraded)
	for _, provider := range s.Providers {
		if !provider.Up {
			node.ProvidersDown = append(node.ProvidersDown, provider.Name)
		}
	}
	for _, old := range s.OldSockets {
		if !old.Served && !slices.Contains(node.ProvidersMoved, old.Provider) {
			node.ProvidersMoved = append(node.ProvidersMoved, old.Provider)
		}
	}
	var others []Status
	if slices.ContainsFunc(s.Volumes, VolumeStatus.leftAlone) {
		others = monitors()
	}
	for _, v := range s.Volumes {
		if v.Condition == volume.Healthy {
			continue
		}
		repair, pods := v.atItsHealer(others), v.failedPods()
		if len(pods) > 0 || v.Condition != volume.Impaired {
			node.Troubled = append(node.Troubled, summary.Volume{
				Driver: v.Driver, Handle: v.Handle, Condition: summary.Condition(v.Condition), Since: v.Since, Reason: v.Reason,
				Cause: repair.Cause, Attempts: repair.Attempts, Stalled: repair.Stalled, Pods: pods,
			})
		}
	}
	return node
}

// leftAlone reports whether the monitor does not try to repair the volume, although another might.
func (v VolumeStatus) leftAlone() bool {
	return v.Cause == event.ReportOnly || v.Cause == event.OtherHealer
}

// atItsHealer returns the volume as the monitor that repairs it has it.
func (v VolumeStatus) atItsHealer(monitors []Status) VolumeStatus {
	for _, m := range monitors {
		for _, theirs := range m.Volumes {
			if v.leftAlone() && theirs.ID == v.ID && theirs.Condition == volume.Unhealthy && !theirs.leftAlone() {
				return theirs
			}
		}
	}
	return v
}

func (v VolumeStatus) failedPods() (pods []summary.Pod) {
	for _, user := range v.Users {
		pod := summary.Pod{User: user, InOutage: slices.Contains(v.affected, user.UID)}
		for _, f := range v.PodFaults {
			if f.Pod == user.UID && !f.Ignored && !pod.RestartNeeded {
				pod.Fault, pod.Since, pod.RestartNeeded = f.Cause, f.Since, f.RestartNeeded
			}
		}
		if pod.InOutage || pod.Fault != "" || v.Condition == volume.Unknown {
			pods = append(pods, pod)
		}
	}
	return pods
}
