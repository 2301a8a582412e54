package e2e

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// connectionOf returns a copy of the descriptor of a volume's daemon.
func connectionOf(t *testing.T, v *node.Volume) *os.File {
	handle := proc.FUSEHandles(v.Daemons()[0].PID)[0]
	pidfd, err := unix.PidfdOpen(handle.PID, 0)
	require.NoError(t, err)
	fd, err := unix.PidfdGetfd(pidfd, handle.FD, 0)
	require.NoError(t, errors.Join(err, unix.Close(pidfd)))
	connection := os.NewFile(uintptr(fd), "/dev/fuse")
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

// killUnnoticed kills a held volume's daemon while the process that holds it is stopped, so that calls can get ahead of that process.
func (b *bed) killUnnoticed(v *node.Volume) (notice func()) {
	b.awaitHold(v, volume.Held)
	child := holdChildren(b.monitor.PID())[0]
	require.NoError(b.t, unix.Kill(child, unix.SIGSTOP))
	node.Eventually(b.t, "the child to stop", func() bool {
		for _, thread := range proc.Threads(child) {
			if thread.Activity() != proc.Elsewhere {
				return false
			}
		}
		return true
	})
	v.KillDaemon()
	return func() { require.NoError(b.t, unix.Kill(child, unix.SIGCONT)) }
}

// The test stands in for a successor that has been handed the connection, and has yet to read it.
func TestConnectionThatWasHandedOnIsNotTakenOver(t *testing.T) {
	b := newHoldingBed(t, driver.Config{}, asOldFUSE)
	v, _, c := b.app()
	b.awaitHold(v, volume.Held)
	before := b.Mounts()
	successor := connectionOf(t, v)
	v.KillDaemon()

	assert.Contains(t, b.notHeld(v, event.NoConnection).Detail, fmt.Sprintf("handed its connection on to process %d ", os.Getpid()))
	assert.Equal(t, before, b.Mounts())
	call := waiting(t, c, reading(c, "/data/file"))
	require.NoError(t, successor.Close())
	assert.Error(t, resultOf(t, call))
	eventuallyReads(t, c, "/data/file", "root")
}

// The test is kubelet, and looks a subPath up just before the placeholder comes.
func TestKubeletDoesNotWaitBesideUnnamedCallers(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]int{"the pod has another user": someUser, "the pod has kubelet's": 0} {
		t.Run(name, func(t *testing.T) {
			b := newHoldingBed(t, driver.Config{})
			v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyOwnPIDs: "true"}})
			pod, c := b.appAs(v, container.User{ID: user})
			b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, VolumeID: v.Handle, Times: 1})
			notice := b.killUnnoticed(v)
			kubelet, thread := make(chan error, 1), make(chan int)
			go func() {
				runtime.LockOSThread()
				thread <- unix.Gettid()
				kubelet <- unix.Lstat(pod.Target(v)+"/new", &unix.Stat_t{})
			}()
			id := <-thread
			node.Eventually(t, "kubelet to wait", func() bool { return proc.Thread{PID: os.Getpid(), ID: id}.Activity() == proc.Waiting })
			notice()

			b.driver.AwaitHeld()
			assert.Error(t, resultOf(t, kubelet))
			if user == 0 {
				assert.Contains(t, b.notHeld(v, event.HoldFailed).Detail, fmt.Sprintf("process %d ", os.Getpid()))
				return
			}
			call := waiting(t, c, reading(c, "/data/file"))
			b.finishRepair(v)
			assert.NoError(t, resultOf(t, call))
		})
	}
}

// As in answersWithTheCallersIdentity, only the new mount checks modes.
func TestUnnamedCallerDoesNotGetAnothersGroups(t *testing.T) {
	b := newHoldingBed(t, driver.Config{Mode: driver.Direct})
	v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyOwnPIDs: "true"}})
	v.Seed("dir/groups", "groups")
	require.NoError(t, errors.Join(os.Chown(v.Backing+"/dir/groups", 0, fsGroup), os.Chmod(v.Backing+"/dir/groups", 0o660)))
	pod, member := b.appAs(v, container.User{ID: someUser, Groups: []int{fsGroup}})
	other := pod.StartSpec(node.ContainerSpec{Mounts: member.Spec.Mounts, User: container.User{ID: someUser}})
	require.NoError(t, member.Chdir("/data/dir"))
	v.Context[driver.KeyPermissions] = "true"
	pod.Publish(v, node.Claim{})

	b.killAndStall(v)
	call := waiting(t, other, reading(other, "/data/dir/groups")) // it had nothing open at the death
	b.finishRepair(v)
	assert.ErrorIs(t, resultOf(t, call), unix.EACCES)
	reads(t, member, "groups", "groups")
}

func TestEachAppenderHearsOfItsOwnLostWrites(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, unlucky := b.app()
	lucky := unlucky.Exec()
	require.NoError(t, errors.Join(unlucky.OpenAppending("/data/file"), lucky.OpenAppending("/data/file")))
	b.killHeld(v)

	require.NoError(t, lucky.WriteHeld("/data/file", " kept"))
	v.SetFaults(filesystem.Faults{LoseWrites: true, AdmitLosses: true})
	require.NoError(t, unlucky.WriteHeld("/data/file", " lost"))
	assert.NoError(t, lucky.Close("/data/file"))
	assert.ErrorIs(t, unlucky.Close("/data/file"), unix.ENOSPC)
}

// One user of the handle has its release between the other's write and flush.
func TestReleaseOfASharedHandleDoesNotTakeAnothersError(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyHabit: string(filesystem.OneHandle)}})
	writer := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
	leaver := writer.Exec()
	require.NoError(t, errors.Join(writer.OpenAppending("/data/file"), leaver.OpenAppending("/data/file")))
	// A descriptor in a socket's queue is released with that socket, and no flush comes with it.
	parked := parkDescriptor(t, leaver, "/data/file")
	b.killHeld(v)

	v.SetFaults(filesystem.Faults{LoseWrites: true, AdmitLosses: true})
	require.NoError(t, writer.WriteHeld("/data/file", " lost"))
	require.NoError(t, parked.Close())
	require.NoError(t, writer.SyncHeld("/data/file")) // which follows the release
	assert.ErrorIs(t, writer.Close("/data/file"), unix.ENOSPC)
}

// parkDescriptor moves a container's descriptor into the queue of a socket, and returns that.
func parkDescriptor(t *testing.T, c *node.Container, path string) *os.File {
	pidfd, err := unix.PidfdOpen(c.PID(), 0)
	require.NoError(t, err)
	number := 0
	for link := ""; link != path; link, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", c.PID(), number)) {
		number++
		require.Less(t, number, 100)
	}
	fd, err := unix.PidfdGetfd(pidfd, number, 0)
	require.NoError(t, errors.Join(err, unix.Close(pidfd)))
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, errors.Join(unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(fd), nil, 0), unix.Close(pair[0]), unix.Close(fd), c.Close(path)))
	return os.NewFile(uintptr(pair[1]), "socket")
}

// Some kernels make the close wait for the lock that the other's write holds, so that it has not even made its request.
func TestWriterThatWasClosingBesideAnAppenderIsToldOfItsLoss(t *testing.T) {
	t.Parallel()
	for name, behindAWrite := range map[string]bool{"alone": false, "behind a write": true} {
		t.Run(name, func(t *testing.T) {
			b := newHoldingBed(t, driver.Config{})
			v, pod, appender := b.app()
			closer := appender.Exec()
			require.NoError(t, errors.Join(appender.OpenAppending("/data/file"), closer.OpenWritable("/data/file")))
			v.SetFaults(filesystem.Faults{LoseWrites: true})
			require.NoError(t, closer.WriteHeld("/data/file", "lost"))

			notice := b.killUnnoticed(v)
			if behindAWrite {
				waiting(t, appender, func() error { return appender.WriteHeld("/data/file", " more") })
			}
			closing := waiting(t, closer, func() error { return closer.Close("/data/file") })
			notice()
			assert.ErrorIs(t, resultOf(t, closing), unix.EIO)
			b.restartNeeded(pod, event.OpenFiles)
		})
	}
}

// The readers share one handle, which is closed with the first of them, and the daemon opens by name.
func TestReaderIsNotGivenTheFileThatReplacedItsOwn(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, stayer := b.app()
	leaver := stayer.Exec()
	require.NoError(t, errors.Join(stayer.Open("/data/file"), leaver.Open("/data/file")))
	b.killHeld(v)
	v.Seed("next", "ANOTHER")
	require.NoError(t, os.Rename(v.Backing+"/next", v.Backing+"/file"))
	flushes := v.Stats().Ops[filesystem.Flush]
	require.NoError(t, leaver.Close("/data/file"))
	node.Eventually(t, "the handle to be closed", func() bool { return v.Stats().Ops[filesystem.Flush] > flushes })

	got, err := stayer.ReadHeld("/data/file")
	assert.ErrorIs(t, err, unix.ESTALE, "it read %q", got)
}

func TestWorkingDirectoryIsNotExchangedForAnother(t *testing.T) {
	t.Parallel()
	for name, displace := range map[string]func(*node.Container) error{
		"renamed": func(c *node.Container) error { return c.Rename("/data/dir", "/data/old") },
		"removed": func(c *node.Container) error { return errors.Join(c.Remove("/data/dir/file"), c.Remove("/data/dir")) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newHoldingBed(t, driver.Config{})
			v, _, c := b.app()
			require.NoError(t, c.Chdir("/data/dir"))
			b.killHeld(v)
			require.NoError(t, errors.Join(displace(c), c.Mkdir("/data/dir"), c.Write("/data/dir/file", "another's")))

			assert.ErrorIs(t, c.Remove("file"), unix.ESTALE)
			assert.Empty(t, b.killHeld(v).Pods)
			assert.ErrorIs(t, c.Remove("file"), unix.ESTALE)
			reads(t, c, "/data/dir/file", "another's")
		})
	}
}

// Without leases, nothing shows that a descriptor which is being closed was a writer's.
func TestCloseIsDoubtedWhereWritersCannotBeSeen(t *testing.T) {
	b := newHoldingBed(t, driver.Config{}, func(t *testing.T) {
		filter(t, unix.SYS_FCNTL, 1, unix.F_SETLEASE, unix.SECCOMP_RET_ERRNO|uint32(unix.EINVAL), unix.SECCOMP_RET_ALLOW)
	})
	v, _, reader := b.app()
	closer := reader.Exec()
	require.NoError(t, errors.Join(reader.Open("/data/file"), closer.OpenWritable("/data/file")))
	v.SetFaults(filesystem.Faults{LoseWrites: true})
	require.NoError(t, closer.WriteHeld("/data/file", "lost"))

	notice := b.killUnnoticed(v)
	closing := waiting(t, closer, func() error { return closer.Close("/data/file") })
	notice()
	assert.ErrorIs(t, resultOf(t, closing), unix.EIO)
}
