//go:build real

package real

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// fuseKind is a FUSE program, the way in which the driver runs it, and its server.
type fuseKind struct {
	name    string
	mode    driver.Mode
	program string
	serve   func(*testing.T) *server
}

var (
	s3fs   = fuseKind{"s3fs", driver.Program, driver.S3FS, serveS3}
	rclone = fuseKind{"rclone", driver.Program, driver.Rclone, serveS3}
	rcd    = fuseKind{"rclone-rcd", driver.Rcd, driver.Rclone, serveS3}
	sshfs  = fuseKind{"sshfs", driver.Program, driver.SSHFS, serveSFTP}

	everyFUSE = []fuseKind{s3fs, rclone, rcd, sshfs}
	onS3      = []fuseKind{s3fs, rclone, rcd}
)

// fuseBed has one volume, under nginx and two pods with SQLite.
type fuseBed struct {
	*bed
	kind   fuseKind
	server *server
	applications
}

func newFUSEBed(t *testing.T, kind fuseKind, config string) *fuseBed {
	t.Parallel()
	sandbox.NeedOffline(t)
	sandbox.NeedFUSE(t)
	sandbox.NeedProgram(t, kind.program)
	b := &fuseBed{kind: kind, server: kind.serve(t)}
	b.bed = newBed(t, kind.mode, config)
	b.applications = b.startApplications(b.newVolume("data"))
	return b
}

func (b *fuseBed) newVolume(name string) *node.Volume {
	return b.volumeOn(b.server, name, map[string]string{driver.KeyProgram: b.kind.program})
}

// allowForLostCache follows a daemon's death. rclone uploads a file only after its
// last close, so rows that SQLite has committed and synced die with it.
func (b *fuseBed) allowForLostCache() {
	if b.kind.program != driver.Rclone {
		return
	}
	assert.NoFileExists(b.t, b.server.root+b.keeper.file)
	node.AwaitCount[event.WritesMayBeLost](b.monitor, 1, b.volume.Match)
	for _, s := range b.databases {
		s.forgetRows()
	}
}

func forEach(t *testing.T, kinds []fuseKind, config string, test func(*testing.T, *fuseBed)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) { test(t, newFUSEBed(t, kind, config)) })
	}
}

func TestKilledDaemonIsRepairedAndPodsWithOpenFilesAreNamed(t *testing.T) {
	forEach(t, everyFUSE, "", func(t *testing.T, b *fuseBed) {
		b.volume.KillDaemon()
		b.allowForLostCache()
		recovered := node.Await[event.VolumeRecovered](b.monitor, action(event.ActionRemount))
		assert.Equal(t, []string{b.opener.Pod.UID}, recovered.Pods)
		assert.Len(t, node.AwaitCount[event.WritesMayBeLost](b.monitor, 1), 1)
		b.reopenAfterRepair(b.applications)
		assert.Len(t, b.volume.Daemons(), 1)
	})
}

func TestDriverRestartIsRepaired(t *testing.T) {
	forEach(t, []fuseKind{s3fs, rcd}, "", func(_ *testing.T, b *fuseBed) {
		other := b.newVolume("other")
		web := b.nginx(other)
		b.driver.Restart()
		b.allowForLostCache()
		b.awaitOpenFiles(web.Pod)
		web.reopenLog()
		b.reopenAfterRepair(b.applications)
	})
}

func TestVolumesWithOneTypeAndSourceAreToldApart(t *testing.T) {
	b := newFUSEBed(t, s3fs, "")
	other := b.newVolume("other")
	pod := b.NewPod(b.volume, other)
	c := pod.Start(node.Mount{Volume: b.volume, Path: "/data"}, node.Mount{Volume: other, Path: "/other"})
	for v, path := range map[*node.Volume]string{b.volume: "/data/mark", other: "/other/mark"} {
		b.admit(oracle.Use{Volume: v, Pod: pod, Container: c, Try: func() error { return c.Write(path, v.Handle) }})
	}
	b.agree()
	data, untouched := c.Mounts().At("/data")[0], c.Mounts().At("/other")[0]
	require.Equal(t, data.FSType+data.Source, untouched.FSType+untouched.Source)

	b.volume.KillDaemon()
	b.reopenAfterRepair(b.applications)
	assert.Equal(t, untouched, c.Mounts().At("/other")[0])
	mark, err := os.ReadFile(b.server.root + "/data/mark")
	require.NoError(t, err)
	assert.Equal(t, b.volume.Handle, string(mark))
}

func TestSecondPublishOfRcloneFails(t *testing.T) {
	b := newFUSEBed(t, rcd, "")
	assert.ErrorContains(t, b.opener.Pod.TryPublish(b.volume, node.Claim{}), "already mounted")
	b.allIsWell()
}

func TestStoppedDaemonIsNotReplaced(t *testing.T) {
	forEach(t, everyFUSE, "", func(t *testing.T, b *fuseBed) {
		daemon, calls := b.volume.Daemons()[0], b.mountCalls()
		require.NoError(t, unix.Kill(daemon.PID, unix.SIGSTOP))
		b.awaitSkipped(b.volume, event.DaemonHung)
		b.agree()
		require.NoError(t, unix.Kill(daemon.PID, unix.SIGCONT))
		b.allIsWell()
		assert.Equal(t, calls, b.mountCalls())
	})
}

// A second daemon would have locks and a cache of its own, and SQLite would lose rows between the two.
func TestNewMountThatHangsIsKeptForEveryPod(t *testing.T) {
	b := newFUSEBed(t, s3fs, "")
	b.server.stall()
	b.volume.KillDaemon()
	node.Eventually(t, "the repair's stage call to end", func() bool {
		calls := b.driver.Calls(driver.Stage)
		return len(calls) > 1 && calls[1].State == driver.Done
	})
	hung := b.volume.Daemons()
	require.Len(t, hung, 1)

	// Nothing holds kubelet back, and the driver binds the hung mount.
	b.driver.BypassProxy()
	newcomer := b.NewPod(b.volume)
	b.awaitSkipped(b.volume, event.DaemonHung)
	b.agree()
	require.Equal(t, hung, b.volume.Daemons())

	b.server.resume()
	b.sqliteIn(newcomer, b.volume, reopens)
	b.reopenAfterRepair(b.applications)
	b.insertSideBySide(3)
	b.allIsWell()
	assert.Equal(t, hung, b.volume.Daemons())
}

func TestStalledBackendIsFoundAndLeftAlone(t *testing.T) {
	forEach(t, everyFUSE, withProbeFile, func(t *testing.T, b *fuseBed) {
		calls := b.mountCalls()
		b.server.stall()
		if b.kind.program == driver.SSHFS {
			b.awaitReason(b.volume, event.Unresponsive) // It asks its server about the root too.
		} else {
			b.awaitReason(b.volume, event.ProbeFileFailed)
		}
		b.agree()
		b.server.resume()
		b.allIsWell()
		assert.Equal(t, calls, b.mountCalls())
	})
}

func TestKilledS3ServerIsFoundAndLeftAlone(t *testing.T) {
	forEach(t, onS3, withProbeFile, func(t *testing.T, b *fuseBed) {
		calls := b.mountCalls()
		b.server.kill()
		b.awaitReason(b.volume, event.ProbeFileFailed)
		b.agree()
		b.server.start()
		b.allIsWell()
		assert.Equal(t, calls, b.mountCalls())
	})
}

// sshfs unmounts itself and ends when it loses its connection.
func TestSSHFSIsRepairedOnceItsServerIsBack(t *testing.T) {
	b := newFUSEBed(t, sshfs, "")
	b.server.kill()
	node.Await[event.RemountFailed](b.monitor)
	b.agree()
	b.server.start()
	b.reopenAfterRepair(b.applications)
}

// This is the limit that the documentation states.
func TestLostBackendIsNotSeenWithoutAProbeFile(t *testing.T) {
	forEach(t, []fuseKind{s3fs, rclone}, "", func(t *testing.T, b *fuseBed) {
		b.server.stall()
		node.Eventually(t, "the oracle to find the all-clear false", func() bool {
			err := oracle.Check(b.Node, b.monitor, b.uses...)
			return err != nil && strings.Contains(err.Error(), "false all-clear")
		})
		code, output := b.check()
		assert.Zero(t, code, output)
	})
}

func TestDeletedDirectoryIsReportedAndNotMadeAgain(t *testing.T) {
	forEach(t, everyFUSE, withProbeFile, func(t *testing.T, b *fuseBed) {
		calls := b.mountCalls()
		require.NoError(t, os.RemoveAll(b.server.root+"/data"))
		// The root of a bucket that is gone still answers.
		switch b.kind.program {
		case driver.SSHFS:
			b.awaitReason(b.volume, event.Deleted)
			b.awaitSkipped(b.volume, event.NotRepairable)
		case driver.Rclone: // It still lists the probe file.
			b.awaitReason(b.volume, event.ProbeFileFailed)
			b.awaitSkipped(b.volume, event.NotRepairable)
		case driver.S3FS: // It answers as if someone had removed that file alone.
			assert.Contains(t, node.Await[event.VolumeUnknown](b.monitor).Error, page)
		}
		b.agree()
		assert.Equal(t, calls, b.mountCalls())
	})
}
