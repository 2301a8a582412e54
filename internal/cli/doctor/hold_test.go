package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report"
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
