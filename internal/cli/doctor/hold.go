package doctor

import (
	"context"
	"fmt"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// examineHolds asks the monitors that run, since only one that has tried can know. It says nothing if no driver has a hold.
func examineHolds(ctx context.Context, stateDir string) []Finding {
	answers, _ := control.Statuses(ctx, stateDir) // the state directory has a finding of its own
	var volumes []report.VolumeStatus
	for _, a := range answers {
		volumes = append(volumes, a.Reply.Volumes...)
	}
	return assessHolds(volumes)
}

func assessHolds(volumes []report.VolumeStatus) (findings []Finding) {
	const topic = "hold"
	held := map[volume.ID]bool{} // by any of the monitors
	for _, v := range volumes {
		if v.Hold.State == volume.Held || v.Hold.State == volume.Waiting {
			held[v.ID] = true
		}
	}
	if len(held) > 0 {
		findings = append(findings, well(topic, fmt.Sprintf("volumes whose FUSE connection is held: %d", len(held))))
	}
	for _, v := range volumes {
		if v.Hold.Cause != "" && !held[v.ID] {
			findings = append(findings, Finding{
				Warn, topic, fmt.Sprintf("volume %s of %s is not held: %s: %s", v.Handle, v.Driver, v.Hold.Cause, v.Hold.Detail),
				"its applications get errors while its FUSE daemon is dead", "look the cause up in docs/hold.md",
			})
		}
	}
	return findings
}
