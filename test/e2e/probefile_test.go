package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const withProbeFile = "drivers: {" + driver.DefaultName + ": {probeFile: dir/file}}\n"

// rclone and s3fs answer for their root with the backend gone.
func TestProbeFileThatFailsIsReportedAndNeverRepaired(t *testing.T) {
	for name, faults := range map[string]filesystem.Faults{
		"error": {Errno: unix.EIO, Only: []filesystem.Op{filesystem.Read}, KeepCache: true},
		"hang":  {Hang: true, Only: []filesystem.Op{filesystem.Read}, KeepCache: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1ms")
			v, pod, c := b.app()
			v.SetFaults(filesystem.Faults{KeepCache: true})
			reads(t, c, "/data/dir/file", "sub") // which leaves it in the page cache
			b.restart(b.configure(withProbeFile + anywhere(true)))
			b.awaitKnown(v, pod)
			before := b.Mounts()

			v.SetFaults(faults)
			opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
			assert.Equal(t, event.ProbeFileFailed, opened.Reason)
			assert.Contains(t, opened.Error, "dir/file")
			b.skipped(v, event.NotRepairable)
			b.awaitAbnormal(v, pod, true)
			b.awaitTicks(5)
			assert.LessOrEqual(t, v.Stats().Hanging, 1, "reads do not pile up")
			assert.Equal(t, before, b.Mounts())

			v.SetFaults(filesystem.Faults{})
			assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
			assert.Equal(t, 2, b.mountCallsFor(v))
			assert.Zero(t, v.Stats().Ops[filesystem.Mutate]+v.Stats().Ops[filesystem.List])
		})
	}
}

func TestDeadDaemonIsRepairedWhileItsProbeFileHangs(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s")
	b.restart(b.configure(withProbeFile))
	v, _, c := b.app()
	v.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Read}})
	require.Equal(t, event.ProbeFileFailed, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
	v.KillDaemon()
	assert.Equal(t, event.ActionRemount, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
	reads(t, c, "/data/dir/file", "sub")
}

// watchFIFO makes a FIFO, and returns a function that reports whether anyone has opened it for reading.
func watchFIFO(t *testing.T, path string) (wasRead func() bool) {
	require.NoError(t, unix.Mkfifo(path, 0o644))
	opened := make(chan struct{})
	go func() {
		defer close(opened)
		if writer, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil { // It waits for a reader.
			_ = writer.Close()
		}
	}()
	t.Cleanup(func() {
		if reader, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); assert.NoError(t, err) {
			<-opened
			_ = reader.Close()
		}
	})
	return func() bool {
		select {
		case <-opened:
			return true
		default:
			return false
		}
	}
}

// A pod may put anything in the probe file's place, and the monitor is root on the node.
func TestProbeFileThatIsMissingOrNoFileOfTheVolumeIsNotOpened(t *testing.T) {
	link := func(t *testing.T, to, path string) { require.NoError(t, os.Symlink(to, path)) }
	mkdir := func(t *testing.T, path string) string { require.NoError(t, os.Mkdir(path, 0o755)); return path }
	for name, place := range map[string]func(t *testing.T, root, outside string) (wasRead func() bool){
		"missing": func(t *testing.T, root, _ string) func() bool { return watchFIFO(t, mkdir(t, root+"/dir")+"/other") },
		"FIFO":    func(t *testing.T, root, _ string) func() bool { return watchFIFO(t, mkdir(t, root+"/dir")+"/file") },
		"link": func(t *testing.T, root, outside string) func() bool {
			link(t, outside+"/file", mkdir(t, root+"/dir")+"/file")
			return watchReads(t, outside+"/file")
		},
		"below a link": func(t *testing.T, root, outside string) func() bool {
			link(t, outside, root+"/dir")
			return watchReads(t, outside+"/file")
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms")
			v := b.driver.NewVolume(node.VolumeSpec{})
			pod := b.NewPod(v)
			wasRead := place(t, pod.Target(v), b.HostPath())
			lookups := v.Stats().Ops[filesystem.Lookup]
			b.restart(b.configure(withProbeFile))
			node.Eventually(t, "the file to be looked for", func() bool { return v.Stats().Ops[filesystem.Lookup] > lookups })
			b.awaitProbes(v, 5)
			assert.False(t, wasRead())
			assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
			if name == "missing" {
				assert.Equal(t, volume.Healthy, b.status(v).Condition)
			}
		})
	}
}

// watchReads makes a file, and returns a function that reports whether anyone has opened or read it.
func watchReads(t *testing.T, path string) (wasRead func() bool) {
	require.NoError(t, os.WriteFile(path, []byte("the node's"), 0o644))
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(watch) })
	_, err = unix.InotifyAddWatch(watch, path, unix.IN_OPEN|unix.IN_ACCESS)
	require.NoError(t, err)
	return func() bool {
		n, _ := unix.Read(watch, make([]byte, 4096))
		return n > 0
	}
}
