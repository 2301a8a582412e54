package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// A thread that waits for a hung FUSE daemon cannot be killed, so only the probe child may send a request.

func TestMonitorItselfSendsNoRequestToAVolume(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms", "--reopen-grace=1ms", "--probe-timeout=2s", "--hang-grace=1ms")
		b.restart(b.configure(withProbeFile + anywhere(true)))
		outer, inner := b.volume(), b.volume()
		outer.SetBackend(filesystem.Faults{RecordCallers: true})
		inner.SetBackend(filesystem.Faults{RecordCallers: true})
		outer.Seed("deep/er/cache/x", "hidden")
		outer.Seed("deep/er/inner/x", "hidden")
		pod := b.NewPod(outer, inner)
		cache := pod.EmptyDir()
		require.NoError(t, os.WriteFile(cache+"/x", []byte("cache"), 0o644))
		c := pod.Start(
			node.Mount{Volume: outer, Path: "/data"},
			node.Mount{Volume: outer, Path: "/sub", SubPath: "deep/er"},
			node.Mount{Volume: outer, Path: "/one", SubPath: "dir/file"},
			node.Mount{HostPath: cache, Path: "/data/deep/er/cache"},
			node.Mount{Volume: inner, Path: "/data/deep/er/inner", SubPath: "dir"})
		b.awaitNestedMounts()
		check := func(when string) {
			t.Helper()
			for path, want := range map[string]string{"/one": "sub", "/data/deep/er/cache/x": "cache", "/data/deep/er/inner/file": "sub"} {
				eventuallyReads(t, c, path, want)
			}
			b.awaitTicks(3)
			for _, v := range []*node.Volume{outer, inner} {
				callers := v.Stats().Callers
				assert.Contains(t, callers, c.PID())
				assert.Empty(t, callers[b.monitor.PID()], when)
			}
		}
		check("while watching")
		b.killAndRecover(outer)
		check("in the outer volume's repair")
		b.killAndRecover(inner)
		check("in the nested volume's repair")

		// The old daemon lives on, with a file open, and counts what it is asked.
		require.NoError(t, c.Open("/data/file"))
		outer.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Statfs}})
		node.Await[event.VolumeRecovered](b.monitor, outer.Match)
		check("in a failover")
	})
}

func TestMonitorExitsWhileANewDaemonHangsAtTheSubPathsLookup(t *testing.T) {
	b := newBed(t, driver.Config{}, "--probe-timeout=1s")
	v := b.volume()
	c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
	v.SetBackend(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Lookup}})
	v.KillDaemon()
	node.Eventually(t, "a lookup to hang", func() bool { return len(v.Daemons()) > 0 && v.Stats().Hanging > 0 })
	b.restart()

	v.SetBackend(filesystem.Faults{})
	eventuallyReads(t, c, "/data/file", "sub")
}
