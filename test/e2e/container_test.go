package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestContainerGetsExactlyWhatItHad(t *testing.T) {
	for name, old := range map[string]func(*testing.T){"beneath": func(*testing.T) {}, "detach and move": withoutMountBeneath, "remount": withoutMountSetattr} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{})
			b.monitor.Stop()
			b.launchFiltered(old)
			node.Await[event.MonitorStarted](b.monitor)
			v := b.volume()
			pod := b.NewPod(v)
			pod.Cgroups = node.Systemd
			c := pod.Start(
				node.Mount{Volume: v, Path: "/plain"},
				node.Mount{Volume: v, Path: "/ro", Options: container.Options{ReadOnly: true}},
				node.Mount{Volume: v, Path: "/strict", Options: container.Options{NoSuid: true, NoDev: true, NoExec: true}},
				node.Mount{Volume: v, Path: "/sub", SubPath: "dir"},
				node.Mount{Volume: v, Path: "/one file", SubPath: "dir/file"},
				node.Mount{Volume: v, Path: "/h2c", Options: container.Options{Propagation: container.HostToContainer}},
				node.Mount{Volume: v, Path: "/subh2c", SubPath: "dir", Options: container.Options{ReadOnly: true, Propagation: container.HostToContainer}},
				node.Mount{Volume: v, Path: "/both", Options: container.Options{Propagation: container.Bidirectional}})
			inside, host := c.Mounts().Shape(), b.Mounts().Shape()

			for range 2 {
				assert.Equal(t, 1, b.killAndRecover(v).Containers)
				for path, want := range map[string]string{
					"/plain/file": "root", "/ro/file": "root", "/strict/file": "root", "/h2c/file": "root", "/both/file": "root",
					"/sub/file": "sub", "/one file": "sub", "/subh2c/file": "sub",
				} {
					reads(t, c, path, want)
				}
				require.ErrorIs(t, c.Write("/ro/x", "x"), unix.EROFS)
				require.Equal(t, inside, c.Mounts().Shape())
				require.Equal(t, host, b.Mounts().Shape())
			}

			// HostToContainer follows the new mount.
			require.NoError(t, unix.Mount("later", pod.Target(v)+"/dir", "tmpfs", 0, ""))
			assert.Len(t, c.Mounts().At("/h2c/dir"), 1)
			assert.Empty(t, c.Mounts().At("/plain/dir"))
		})
	}
}

func TestOldKernelRepairsTheHostAndAsksForARestart(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, c := b.app()
	b.monitor.Stop()
	b.launchFiltered(withoutOpenat2)
	before := c.Mounts()
	v.KillDaemon()
	needed := node.Await[event.PodRestartNeeded](b.monitor)
	assert.Equal(t, event.KernelTooOld, needed.Cause)
	assert.Equal(t, []string{pod.UID}, needed.Pods)
	assert.Equal(t, before, c.Mounts())
	assert.Empty(t, node.All[event.VolumeRecovered](b.monitor))

	c.Kill()
	reads(t, pod.Start(node.Mount{Volume: v, Path: "/data"}), "/data/file", "root")
	node.Await[event.VolumeRecovered](b.monitor)
}

func TestHiddenContainersAskForARestart(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=50ms")
	b.monitor.Stop()
	b.Wrapper = []string{sandbox.NeedProgram(t, "unshare"), "--pid", "--kill-child", "--mount-proc", "--propagation=unchanged"}
	b.start()
	v, pod, _ := b.app()
	b.awaitKnown(v, pod)
	v.KillDaemon()
	assert.Equal(t, event.ContainersHidden, node.Await[event.PodRestartNeeded](b.monitor).Cause)
	assert.Zero(t, node.Await[event.VolumeRecovered](b.monitor).Containers)
}

// sandbox gives the pod a process that runs a program named runsc.
func (b *bed) sandbox(pod *node.Pod) {
	t := b.t
	program, err := os.ReadFile(node.TestbedBinary(t))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(b.Dir+"/runsc", program, 0o755))
	sentry := exec.Command(b.Dir+"/runsc", "app", "-stay")
	node.Eventually(t, "no forked child has the program open", func() bool {
		sentry = exec.Command(sentry.Path, sentry.Args[1:]...)
		return sentry.Start() == nil
	})
	t.Cleanup(func() { _ = sentry.Process.Kill(); _ = sentry.Wait() })
	pod.Adopt(sentry.Process.Pid)
	b.restart()
}

func TestSandboxedPodAsksForARestartAfterARepairThatWasNotSeen(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-only")
	v, pod, _ := b.app()
	b.sandbox(pod)
	b.awaitKnown(v, pod)
	b.monitor.Signal(unix.SIGSTOP)
	v.KillDaemon()
	v.StackFresh()
	b.monitor.Signal(unix.SIGCONT)
	b.NewPod(b.volume()) // any call has the table read
	assert.Equal(t, event.Sandboxed, node.Await[event.PodRestartNeeded](b.monitor).Cause)
}

func TestSandboxedPodAsksForARestart(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, c := b.app()
	b.sandbox(pod)
	before := c.Mounts()
	v.KillDaemon()
	assert.Equal(t, event.Sandboxed, node.Await[event.PodRestartNeeded](b.monitor).Cause)
	assert.Equal(t, before, c.Mounts())
}

func TestIDMappedMountAsksForARestart(t *testing.T) {
	sandbox.NeedKernel(t, 6, 12)
	sandbox.NeedRoot(t)
	b := newBed(t, driver.Config{})
	v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyIDMap: "true"}})
	c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data", Options: container.Options{IDMapped: true}})
	before := c.Mounts()
	v.KillDaemon()
	assert.Equal(t, event.IDMapped, node.Await[event.PodRestartNeeded](b.monitor).Cause)
	assert.Equal(t, before, c.Mounts())
}

func TestKubeletsSubPathBindIsReplacedForTheNextStart(t *testing.T) {
	b := newBed(t, driver.Config{})
	v := b.volume()
	pod := b.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
	c.Kill()
	b.killAndRecover(v)
	binds, err := filepath.Glob(pod.Dir + "/volume-subpaths/*/*/*/file")
	require.NoError(t, err)
	assert.Len(t, binds, 1)
	reads(t, pod.StartSpec(c.Spec), "/data/file", "sub")
}

func TestSubPathThatIsGoneOrALinkIsRefused(t *testing.T) {
	for name, replace := range map[string]func(path string) error{
		"gone":             func(string) error { return nil },
		"link to the node": func(path string) error { return os.Symlink("/etc", path) },
		"link to the root": func(path string) error { return os.Symlink(".", path) },
		"a file":           func(path string) error { return os.WriteFile(path, nil, 0o644) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{})
			v, _, other := b.app()
			pod := b.NewPod(v)
			c := pod.Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
			device := c.Mounts().At("/data")[0].Minor
			require.NoError(t, os.Rename(v.Backing+"/dir", v.Backing+"/away"))
			require.NoError(t, replace(v.Backing+"/dir"))

			v.KillDaemon()
			needed := node.Await[event.PodRestartNeeded](b.monitor)
			assert.Equal(t, event.SubPathRefused, needed.Cause)
			assert.Equal(t, []string{pod.UID}, needed.Pods)
			eventuallyReads(t, other, "/data/file", "root")
			assert.Equal(t, device, c.Mounts().At("/data")[0].Minor)
			assert.Empty(t, node.All[event.VolumeRecovered](b.monitor))

			require.NoError(t, os.RemoveAll(v.Backing+"/dir"))
			require.NoError(t, os.Rename(v.Backing+"/away", v.Backing+"/dir"))
			node.Await[event.VolumeRecovered](b.monitor)
			reads(t, c, "/data/file", "sub")
			assert.Len(t, node.All[event.PodRestartNeeded](b.monitor), 1)
		})
	}
}

func TestNestedMountsAreRebuiltAfterTheKernelDropsThem(t *testing.T) {
	b := newBed(t, driver.Config{})
	outer, inner := b.volume(), b.volume()
	for _, name := range []string{"cache/x", "host/x", "inner/x"} {
		outer.Seed(name, "hidden")
	}
	pod := b.NewPod(outer, inner)
	cache, host := pod.EmptyDir(), b.HostPath()
	require.NoError(t, os.WriteFile(cache+"/x", []byte("cache"), 0o644))
	require.NoError(t, os.WriteFile(host+"/x", []byte("host"), 0o644))
	require.NoError(t, os.Mkdir(cache+"/deep", 0o755))
	c := pod.Start(
		node.Mount{Volume: outer, Path: "/data"},
		node.Mount{HostPath: cache, Path: "/data/cache"},
		node.Mount{HostPath: host, Path: "/data/cache/deep"},
		node.Mount{HostPath: host, Path: "/data/host", Options: container.Options{ReadOnly: true}},
		node.Mount{Volume: inner, Path: "/data/inner", SubPath: "dir"})
	before := c.Mounts().Shape()
	b.awaitNestedMounts()
	check := func() {
		for path, want := range map[string]string{"file": "root", "cache/x": "cache", "cache/deep/x": "host", "host/x": "host", "inner/file": "sub"} {
			eventuallyReads(t, c, "/data/"+path, want)
		}
		awaitShape(t, before, c.Mounts)
	}

	// With the monitor away, so that only its checkpoint knows what was there.
	b.monitor.Kill()
	outer.KillDaemon()
	node.Eventually(t, "a lookup drops the nested mount", func() bool {
		_, _ = c.Read("/data/cache/x")
		return len(c.Mounts().At("/data/cache")) == 0
	})
	b.start()
	node.AwaitCount[event.VolumeRecovered](b.monitor, 1, outer.Match)
	check()

	b.killAndRecover(inner)
	check()
	b.driver.Restart() // both at once
	check()
	assert.Empty(t, node.All[event.PodRestartNeeded](b.monitor))
}

func TestContainerThatIsSeenHalfMadeIsCheckpointedAgain(t *testing.T) {
	b := newBed(t, driver.Config{})
	v := b.volume()
	pod := b.NewPod(v)
	c := pod.StartSpec(node.ContainerSpec{Mounts: []node.Mount{{Volume: v, Path: "/data"}}, Hold: container.BeforePivot})
	stored := func(text string) func() bool {
		return func() bool {
			return slices.ContainsFunc(b.stateFiles("containers"), func(file string) bool {
				checkpoint, _ := os.ReadFile(file)
				return strings.Contains(string(checkpoint), text)
			})
		}
	}
	node.Eventually(t, "its checkpoint", stored(`/data"`))
	c.Resume()
	b.NewPod(b.volume()) // any mount has new processes looked at
	node.Eventually(t, "a checkpoint of it as it ended up", stored(`"path":"/data"`))
}

func TestNestedMountWithoutAMountPointIsRefused(t *testing.T) {
	b := newBed(t, driver.Config{})
	v := b.volume()
	pod := b.NewPod(v)
	pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{HostPath: pod.EmptyDir(), Path: "/data/dir"})
	b.awaitNestedMounts()
	require.NoError(t, os.RemoveAll(v.Backing+"/dir"))
	v.KillDaemon()
	assert.Equal(t, event.NestedMountLost, node.Await[event.PodRestartNeeded](b.monitor).Cause)
	assert.NoDirExists(t, v.Backing+"/dir")
}

func TestOnlyTheVolumesOwnPodsAreTouched(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, c := b.app()
	stranger := b.NewPod().Start(node.Mount{HostPath: pod.Target(v), Path: "/data"})
	before := stranger.Mounts()
	b.killAndRecover(v)
	reads(t, c, "/data/file", "root")
	assert.Equal(t, before, stranger.Mounts())
}

func TestEachOfAPodsVolumesKeepsItsPlace(t *testing.T) {
	b := newBed(t, driver.Config{})
	pod := b.NewPod()
	var mounts []node.Mount
	for i := range 5 {
		v := b.volume()
		v.Seed("name", strconv.Itoa(i))
		pod.Publish(v, node.Claim{})
		mounts = append(mounts, node.Mount{Volume: v, Path: "/" + strconv.Itoa(i)})
	}
	c := pod.Start(mounts...)
	for round := range 3 { // the kernel hands the old device numbers to other volumes
		b.driver.Restart()
		node.AwaitCount[event.VolumeRecovered](b.monitor, 5*(round+1))
		for i := range 5 {
			reads(t, c, fmt.Sprintf("/%d/name", i), strconv.Itoa(i))
		}
	}
}

func TestEventCountsWhatStaysOnTheOldMount(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	require.NoError(t, c.OpenWritable("/data/dir/file"))
	require.NoError(t, c.Chdir("/data/dir"))
	recovered := b.killAndRecover(v)
	assert.Equal(t, 2, recovered.OpenFiles)
	assert.Equal(t, 1, recovered.WorkingDirs)
	reads(t, c, "/data/file", "root")
}

func TestContainersStartAndExitDuringARepair(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, leaving := b.app()
	data := []node.Mount{{Volume: v, Path: "/data", Options: container.Options{ReadOnly: true}}}
	early := pod.StartSpec(node.ContainerSpec{Mounts: data, Hold: container.BeforeExec})
	slow := pod.StartSpec(node.ContainerSpec{Mounts: data, Hold: container.BeforePivot})
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Publish, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()

	leaving.Kill()
	early.Resume()
	onDisk := pod.Start(node.Mount{Volume: v, Path: "/data"}) // binds the node's directory
	require.NoError(t, onDisk.Write("/data/stray", "kept"))
	b.driver.Release()
	left := node.Await[event.FilesLeftBehind](b.monitor)
	assert.Equal(t, pod.Target(v), left.Path)
	assert.Equal(t, 1, left.Files)
	assert.Equal(t, 3, node.Await[event.VolumeRecovered](b.monitor).Containers)
	reads(t, early, "/data/file", "root")
	reads(t, onDisk, "/data/file", "root")

	slow.Resume()
	eventuallyReads(t, slow, "/data/file", "root")
	require.ErrorIs(t, slow.Write("/data/x", "x"), unix.EROFS)
	b.monitor.Stop()
	require.NoError(t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	assert.FileExists(t, pod.Target(v)+"/stray")
}

func TestContainerLeftBehindByAnotherRepairIsRepaired(t *testing.T) {
	b := newBed(t, driver.Config{})
	v := b.volume()
	pod := b.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir"})
	b.monitor.Stop()
	v.KillDaemon()
	v.StackFresh()
	require.NoError(t, os.RemoveAll(b.StateDir+"/containers")) // as at a monitor's first start
	calls := b.mountCalls()

	b.start()
	assert.Equal(t, event.StaleBind, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
	assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor).Action)
	reads(t, c, "/data/file", "root")
	reads(t, c, "/sub/file", "sub")
	assert.Equal(t, calls, b.mountCalls())
}

func TestSwapLeavesNoGap(t *testing.T) {
	sandbox.NeedKernel(t, 6, 5)
	b := newBed(t, driver.Config{})
	v, _, c := b.app()
	stop, missing := make(chan struct{}), make(chan int)
	go func() {
		count := 0
		for {
			select {
			case <-stop:
				missing <- count
				return
			default:
			}
			// The unmounted mount point would answer ENOENT; the dead mount answers otherwise.
			if _, err := os.Stat(fmt.Sprintf("/proc/%d/root/data/file", c.PID())); os.IsNotExist(err) {
				count++
			}
		}
	}()
	for range 5 {
		b.killAndRecover(v)
	}
	close(stop)
	assert.Zero(t, <-missing)
}
