package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The EFS driver puts a volume's own mount options last, so an address there would win over the alternative's.
func TestAlternativesContextKeyRemovesTheMountOptionOfTheSameName(t *testing.T) {
	for name, options := range map[string][]string{
		"apart":  {"tls", "mounttargetip=old", "az=old", "mounttargetipmap=kept"},
		"joined": {"tls,mounttargetip=old", "az=old,mounttargetipmap=kept"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
			b.restart(b.configure(fmt.Sprintf(
				"failover: [{driver: %s, volumes: '*', alternatives: [{volumeContext: {mounttargetip: new, az: null}}]}]", driver.DefaultName)))
			v := b.volumeOf(node.VolumeSpec{MountFlags: options, Context: map[string]string{"az": "old"}})
			b.awaitKnown(v, b.NewPod(v))
			b.failOver(v)

			var request csi.NodePublishVolumeRequest
			require.NoError(t, b.driver.Calls(driver.Publish)[1].Decode(&request))
			assert.Equal(t, map[string]string{"mounttargetip": "new"}, request.GetVolumeContext())
			assert.Equal(t, "tls,mounttargetipmap=kept", strings.Join(request.GetVolumeCapability().GetMount().GetMountFlags(), ","))
		})
	}
}

func TestOuterVolumeIsRepairedWithANestedOneThatHasFailedOver(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
		b.restart(b.configure(anywhere(true)))
		outer, inner := b.volume(), b.volume()
		inner.Seed("file", "inner")
		c := b.NewPod(outer, inner).Start(node.Mount{Volume: outer, Path: "/data"}, node.Mount{Volume: inner, Path: "/data/dir"})
		before := c.Mounts().Shape()
		b.awaitNestedMounts()
		b.configure("")
		node.Await[event.ConfigReloaded](b.monitor)

		hangAll(t, inner) // for good, so that its probes never end
		node.Await[event.VolumeUnhealthy](b.monitor, inner.Match)
		outer.KillDaemon()
		assert.Equal(t, event.NestedMountLost, node.Await[event.PodRestartNeeded](b.monitor, outer.Match).Cause)

		b.configure(anywhere(true))
		node.AwaitCount[event.VolumeRecovered](b.monitor, 1, inner.Match)
		node.AwaitCount[event.VolumeRecovered](b.monitor, 1, outer.Match)
		reads(t, c, "/data/file", "root")
		reads(t, c, "/data/dir/file", "inner")
		assert.Equal(t, before, c.Mounts().Shape())
	})
}
