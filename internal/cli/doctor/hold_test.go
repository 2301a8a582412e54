package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/report"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestVolumeThatNoMonitorHoldsIsNamed(t *testing.T) {
	status := func(handle string, hold volume.Hold) report.VolumeStatus {
		return report.VolumeStatus{ID: volume.ID{Driver: "d", Handle: handle}, Hold: hold}
	}
	assert.Empty(t, assessHolds([]report.VolumeStatus{status("plain", volume.Hold{})}))

	findings := assessHolds([]report.VolumeStatus{
		status("a", volume.Hold{State: volume.Held}),
		status("a", volume.Hold{State: volume.NotHeld, Cause: event.OtherHealer}),
		status("b", volume.Hold{State: volume.NotHeld, Cause: event.MountedElsewhere, Detail: "at /x"}),
	})
	require.Len(t, findings, 2)
	assert.Equal(t, well("hold", "volumes whose FUSE connection is held: 1"), findings[0])
	assert.Equal(t, Warn, findings[1].Level)
	assert.Equal(t, "volume b of d is not held: MountedElsewhere: at /x", findings[1].Found)
}

func TestCapabilitiesThatAHoldLacksAreNamed(t *testing.T) {
	const all = ^capabilities(0)
	policy := repair.Policy{Drivers: map[string]repair.DriverPolicy{"plain": {Repair: repair.Remount}}}
	assert.Empty(t, capabilities(0).assessHold(policy), "no driver has a hold")

	policy.Drivers["held"] = repair.DriverPolicy{Hold: event.Duration(time.Minute)}
	assert.Empty(t, all.assessHold(policy))
	for held, found := range map[capabilities]string{
		all &^ (1 << unix.CAP_LEASE): "lacks CAP_LEASE for the hold of held",
		0:                            "lacks CAP_DAC_READ_SEARCH, CAP_LEASE, CAP_SETGID, CAP_SETUID for the hold of held",
	} {
		findings := held.assessHold(policy)
		require.Len(t, findings, 1)
		assert.Equal(t, Warn, findings[0].Level)
		assert.Equal(t, found, findings[0].Found)
	}
}
