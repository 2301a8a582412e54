package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Secrets Store mounts an empty tmpfs, and fills it when its provider answers. The old one keeps the old secrets.
func TestContainerGetsANewTmpfsOnlyOnceItIsFilled(t *testing.T) {
	for name, replace := range map[string]func(*bed, *node.Volume, *node.Pod){
		"on top of the old one": func(_ *bed, v *node.Volume, _ *node.Pod) { v.StackFresh() },
		"in its place":          func(b *bed, v *node.Volume, pod *node.Pod) { b.republish(v, pod); b.start() },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Tmpfs}, "--poll-interval=20ms")
			pod := b.NewPod()
			v := pod.Inline(b.driver, node.VolumeSpec{})
			require.NoError(t, os.WriteFile(pod.Target(v)+"/secret", []byte("old"), 0o644))
			c := pod.Start(node.Mount{Volume: v, Path: "/data"})
			b.awaitCheckpoint()

			replace(b, v, pod)
			assert.Equal(t, event.StaleBind, b.skipped(v, event.LeftToDriver).Reason)
			b.awaitTicks(3)
			reads(t, c, "/data/secret", "old")
			require.Empty(t, node.All[event.VolumeRecovered](b.monitor))

			require.NoError(t, os.WriteFile(pod.Target(v)+"/secret", []byte("new"), 0o644))
			assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
			reads(t, c, "/data/secret", "new")
			require.NoError(t, os.WriteFile(pod.Target(v)+"/secret", []byte("rotated"), 0o644))
			reads(t, c, "/data/secret", "rotated")
		})
	}
}
