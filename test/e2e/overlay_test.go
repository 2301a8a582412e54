package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// withOverlay starts a container that has the volume at /data, and mounts an overlay of lower on path.
func (b *bed) withOverlay(v *node.Volume, lower, path string) (*node.Pod, *node.Container) {
	pod := b.NewPod(v)
	scratch := pod.EmptyDir()
	for _, name := range []string{"upper", "work", "merged", "data"} {
		require.NoError(b.t, os.Mkdir(scratch+"/"+name, 0o755))
	}
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{HostPath: scratch, Path: "/scratch"})
	require.NoError(b.t, c.MountOverlay(path, "lowerdir="+lower+",upperdir=/scratch/upper,workdir=/scratch/work"))
	return pod, c
}

// An overlay keeps copies of its layers' mounts, which nothing can replace.
func TestOverlayWithALayerInTheVolumeAsksForARestart(t *testing.T) {
	for name, tc := range map[string]struct{ lower, path, text string }{
		"beside it":    {"/data/dir", "/scratch/merged", "sub"},
		"on top of it": {"/data", "/data", "root"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--reopen-grace=100ms")
			v, _, other := b.app()
			pod, c := b.withOverlay(v, tc.lower, tc.path)
			reads(t, c, tc.path+"/file", tc.text)
			b.awaitTicks(3)
			require.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))

			v.KillDaemon()
			assert.Contains(t, b.restartNeeded(pod, event.OverlayMount).Detail, tc.path)
			eventuallyReads(t, other, "/data/file", "root")
			b.awaitTicks(3)
			_, err := c.Read(tc.path + "/file")
			require.Error(t, err)
			assert.True(t, slices.ContainsFunc(c.Mounts().At(tc.path), func(m *mountinfo.Info) bool { return m.FSType == "overlay" }))
			assert.Empty(t, node.All[event.VolumeRecovered](b.monitor, ofPod(pod)))
			assert.Empty(t, node.All[event.PodRecovered](b.monitor))
			b.awaitAbnormal(v, pod, true)

			c.Kill()
			reads(t, pod.StartSpec(c.Spec), "/data/file", "root")
			b.awaitAbnormal(v, pod, false)
		})
	}
}

func TestOverlayWithNoLayerInTheVolumeNeedsNoRestart(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--reopen-grace=1ms")
	v := b.volume()
	pod, c := b.withOverlay(v, "/scratch/data", "/scratch/merged")
	assert.Equal(t, []string{pod.UID}, b.killAndRecover(v).Pods)
	reads(t, c, "/data/file", "root")
	b.awaitTicks(3)
	assert.Empty(t, node.All[event.PodRestartNeeded](b.monitor))
}
