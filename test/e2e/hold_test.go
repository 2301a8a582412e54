package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func holdOf(limit string) string {
	return fmt.Sprintf("drivers: {%s: {hold: %s}}", driver.DefaultName, limit)
}

// newHoldingBed is newBed with a hold that no test outlasts. launch applies seccomp filters to the monitor.
func newHoldingBed(t *testing.T, config driver.Config, launch ...func(*testing.T)) *bed {
	t.Helper()
	t.Parallel()
	sandbox.NeedFUSE(t)
	sandbox.NeedRoot(t)
	b := &bed{Node: node.New(t), t: t}
	b.driver = b.StartDriver(config)
	b.flags = append(b.driver.UseProxy(), "--heal=*", "--poll-interval=1h", "--reopen-grace=100ms", "--call-timeout=5m", b.configure(holdOf("10m")))
	b.launchFiltered(func(t *testing.T) {
		for _, apply := range launch {
			apply(t)
		}
	})
	node.Await[event.MonitorStarted](b.monitor)
	return b
}

// asOldFUSE keeps the monitor from learning what FUSE can do here, so that it does as it must on Linux 6.1.
func asOldFUSE(t *testing.T) {
	const missing = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	filter(t, unix.SYS_READV, 0, 0, missing, missing)
	withoutMountBeneath(t)
}

func onNewAndOldFUSE(t *testing.T, test func(*testing.T, *bed)) {
	t.Parallel()
	for name, launch := range map[string][]func(*testing.T){"this kernel": nil, "as an old kernel": {asOldFUSE}} {
		t.Run(name, func(t *testing.T) { test(t, newHoldingBed(t, driver.Config{}, launch...)) })
	}
}

// withAndWithoutCallers runs a test with a daemon in the node's PID namespace, and with one in its own.
func withAndWithoutCallers(t *testing.T, config driver.Config, test func(*testing.T, *bed, *node.Volume)) {
	t.Parallel()
	for name, own := range map[string]string{"callers are named": "false", "callers are not named": "true"} {
		t.Run(name, func(t *testing.T) {
			b := newHoldingBed(t, config)
			test(t, b, b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyOwnPIDs: own}}))
		})
	}
}

// needResend skips a test of what only Linux 6.9 and later can do.
func needResend(t *testing.T) {
	var name unix.Utsname
	var major, minor int
	require.NoError(t, unix.Uname(&name))
	_, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	if require.NoError(t, err); major*100+minor < 609 {
		t.Skip("this kernel has no FUSE_NOTIFY_RESEND")
	}
}

func (b *bed) awaitHold(v *node.Volume, state volume.HoldState) {
	b.t.Helper()
	node.Eventually(b.t, "the hold to be "+string(state), func() bool { return b.status(v).Hold.State == state })
}

// killAndStall kills a held volume's daemons, and returns once the repair has called the driver. That answers at Release.
func (b *bed) killAndStall(v *node.Volume) {
	b.t.Helper()
	b.awaitHold(v, volume.Held)
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, VolumeID: v.Handle, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.awaitHold(v, volume.Waiting)
}

func (b *bed) finishRepair(v *node.Volume) event.VolumeRecovered {
	b.t.Helper()
	b.driver.Release()
	return node.Await[event.VolumeRecovered](b.monitor, v.Match)
}

func (b *bed) killHeld(v *node.Volume) event.VolumeRecovered {
	b.t.Helper()
	b.killAndStall(v)
	return b.finishRepair(v)
}

func (b *bed) notHeld(v *node.Volume, cause event.Cause) event.VolumeNotHeld {
	b.t.Helper()
	return node.AwaitCount[event.VolumeNotHeld](b.monitor, 1, v.Match, node.Where(func(e event.VolumeNotHeld) bool { return e.Cause == cause }))[0]
}

// waitsForFUSE matches where in the kernel a thread sleeps for an answer, or for a page that is being read.
// It is for the stack, since wchan reads 0 on Linux 5.10.
var waitsForFUSE = regexp.MustCompile("request_wait|fuse_|folio_wait|wait_on_page")

// waiting starts a call of a container's, and returns once that waits for a FUSE request.
func waiting(t *testing.T, c *node.Container, call func() error) <-chan error {
	t.Helper()
	count := func() (threads int) {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stack", c.PID()))
		for _, file := range files {
			if where, _ := os.ReadFile(file); waitsForFUSE.Match(where) {
				threads++
			}
		}
		return threads
	}
	before, result := count(), make(chan error, 1)
	go func() { result <- call() }()
	node.Eventually(t, "the call to wait", func() bool { return count() > before || len(result) > 0 })
	require.Empty(t, result, "the call did not wait")
	return result
}

func reading(c *node.Container, path string) func() error {
	return func() error { _, err := c.Read(path); return err }
}

func resultOf(t *testing.T, call <-chan error) error {
	t.Helper()
	node.Eventually(t, "the call to return", func() bool { return len(call) > 0 })
	return <-call
}

// holdChildren returns the processes that hold connections for a monitor.
func holdChildren(monitor int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", monitor))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			if args, _ := os.ReadFile("/proc/" + word + "/cmdline"); strings.Contains(string(args), "hold-child") {
				pid, _ := strconv.Atoi(word)
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// busyReaders starts one of each way, each in a process of its own, and returns a function that waits until all have read on.
func busyReaders(t *testing.T, v *node.Volume, c *node.Container, dir string, ways ...app.Way) (progress func() map[app.Way]app.Reads) {
	readers := map[app.Way]*node.Container{}
	path := filepath.Join(dir, "blocks")
	for _, way := range ways {
		readers[way] = c.Exec()
		require.NoError(t, readers[way].StartReader(path, way, 200*time.Microsecond))
	}
	return func() map[app.Way]app.Reads {
		counts := map[app.Way]app.Reads{}
		for way, reader := range readers {
			before, err := reader.Reads(path)
			require.NoError(t, err)
			node.Eventually(t, fmt.Sprintf("the reader by %s of %s to go on", way, v.Handle), func() bool {
				counts[way], err = reader.Reads(path)
				return err != nil || counts[way].Right > before.Right+8 || counts[way].Failed > before.Failed+8
			})
			require.NoError(t, err)
		}
		return counts
	}
}

func TestBusyReadersSeeNoErrorThroughKills(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		mode    driver.Mode
		context map[string]string
		mount   node.Mount
	}{
		"staged":                  {},
		"a daemon for each pod":   {mode: driver.Direct},
		"the kernel checks modes": {context: map[string]string{driver.KeyPermissions: "true"}},
		"callers are not named":   {context: map[string]string{driver.KeyOwnPIDs: "true"}},
		"subPath":                 {mount: node.Mount{SubPath: "dir"}},
	} {
		t.Run(name, func(t *testing.T) {
			needResend(t)
			b := newHoldingBed(t, driver.Config{Mode: tc.mode})
			v := b.volumeOf(node.VolumeSpec{Context: tc.context})
			v.Seed(filepath.Join(tc.mount.SubPath, "deep/blocks"), string(app.Pattern("blocks", 4)))
			pod := b.NewPod(v)
			tc.mount.Volume, tc.mount.Path = v, "/data"
			c := pod.Start(tc.mount)
			shape := b.Mounts().Shape()
			progress := busyReaders(t, v, c, "/data/deep", app.Ways()...)
			for range 3 { // the later ones kill the daemon that the first connection is answered from
				progress()
				b.awaitHold(v, volume.Held)
				recovered := b.killAndRecover(v)
				assert.Equal(t, event.Disconnected, recovered.Reason)
				assert.Equal(t, []string{pod.UID}, recovered.Pods, "what is carried on counts as OpenFiles")
			}
			for way, count := range progress() {
				assert.Equal(t, app.Reads{Right: count.Right}, count, way)
			}
			assert.Empty(t, node.All[event.VolumeNotHeld](b.monitor))
			assert.Equal(t, volume.Healthy, b.status(v).Condition)
			assert.Positive(t, b.status(v).Hold.Serving)
			assert.Equal(t, shape, b.Mounts().Shape())
		})
	}
}

func TestCallsWaitForTheRepairAndGoOn(t *testing.T) {
	onNewAndOldFUSE(t, func(t *testing.T, b *bed) {
		busy, _, neighbour := b.app() // whose connection must not be taken for the other's
		busy.Seed("blocks", string(app.Pattern("blocks", 2)))
		progress := busyReaders(t, busy, neighbour, "/data", app.ByPath)
		v, pod, c := b.app()
		require.NoError(t, c.Open("/data/file"))
		require.NoError(t, c.OpenAppending("/data/log"))
		require.NoError(t, c.Chdir("/data/dir"))
		for round := range 2 {
			require.NoError(t, c.WriteHeld("/data/log", "before "))
			b.killAndStall(v)
			calls := []<-chan error{
				waiting(t, c, func() error { return c.WriteHeld("/data/log", "during ") }),
				waiting(t, c, reading(c, "/data/file")),
				waiting(t, c, reading(c, "file")),
			}
			assert.Equal(t, []string{pod.UID}, b.finishRepair(v).Pods)
			for i, call := range calls {
				require.NoError(t, resultOf(t, call), "call %d of round %d", i, round)
			}
			got, err := c.ReadHeld("/data/file")
			require.NoError(t, err)
			assert.Equal(t, "root", got)
			reads(t, c, "../file", "root")
		}
		require.NoError(t, c.SyncHeld("/data/log"))
		require.NoError(t, c.Close("/data/log"))
		reads(t, c, "/data/log", "before during before during ")
		assert.Zero(t, progress()[app.ByPath].Failed)
	})
}

func TestWorkingDirectoryCanBeWorkedIn(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	var many []string
	for i := range 300 {
		many = append(many, fmt.Sprintf("a-name-that-fills-pages-%03d", i))
		v.Seed("dir/many/"+many[i], "")
	}
	require.NoError(t, c.Chdir("/data/dir"))
	b.killHeld(v)

	require.NoError(t, c.Mkdir("new"))
	require.NoError(t, c.Write("new/a", "first"))
	require.NoError(t, c.Open("new/a"))
	require.NoError(t, c.Write("new/b", "the second"))
	require.NoError(t, c.Rename("new/b", "new/a"))
	reads(t, c, "new/a", "the second")
	held, err := c.ReadHeld("new/a")
	require.NoError(t, err)
	assert.Equal(t, "first", held)

	require.NoError(t, c.Rename("new", "moved"))
	require.NoError(t, c.Symlink("moved/a", "link"))
	require.NoError(t, c.Write("link", "third"))
	require.NoError(t, c.Chmod("link"))
	require.NoError(t, c.Remove("file"))
	reads(t, c, "/data/dir/moved/a", "third")
	info, err := os.Stat(v.Backing + "/dir/moved/a")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	for dir, want := range map[string][]string{".": {"link", "many", "moved"}, "many": many} {
		names, err := c.List(dir)
		require.NoError(t, err)
		assert.Equal(t, want, names)
	}
	assert.ErrorIs(t, c.OpenWritable("moved/a"), unix.ESTALE, "a database's locks would not exclude those on the new mount")
}

func TestCallThatTheDaemonHadReadIsAnsweredUnlessItIsAChange(t *testing.T) {
	needResend(t)
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	require.NoError(t, c.Open("/data/dir/file"))
	require.NoError(t, c.Chdir("/data/dir"))
	b.awaitHold(v, volume.Held)
	v.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Read, filesystem.Mutate, filesystem.Flush}})
	results := map[string]chan error{}
	for name, call := range map[string]func() error{
		"read":  func() error { _, err := c.ReadHeld("/data/file"); return err },
		"close": func() error { return c.Close("/data/dir/file") },
		"mkdir": func() error { return c.Mkdir("/data/once") },
	} {
		result := make(chan error, 1)
		results[name] = result
		go func() { result <- call() }()
		node.Eventually(t, "the daemon to have read the "+name, func() bool { return v.Stats().Hanging == len(results) })
	}
	b.killAndRecover(v)
	assert.NoError(t, resultOf(t, results["read"]))
	assert.NoError(t, resultOf(t, results["close"]))
	assert.ErrorIs(t, resultOf(t, results["mkdir"]), unix.EIO)
	assert.NoDirExists(t, v.Backing+"/once")
}

func TestDaemonThatUnmountsBeforeItEndsIsRiddenThrough(t *testing.T) {
	b := newHoldingBed(t, driver.Config{Mode: driver.Direct})
	v, pod, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	b.awaitHold(v, volume.Held)
	b.awaitCheckpoint()
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Times: 1})
	require.NoError(t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.awaitHold(v, volume.Waiting)
	call := waiting(t, c, reading(c, "/data/dir/file"))
	b.finishRepair(v)
	require.NoError(t, resultOf(t, call))
	got, err := c.ReadHeld("/data/file")
	require.NoError(t, err)
	assert.Equal(t, "root", got)
}

func TestHoldThatIsOffHasNoProcess(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, _ := b.app()
	b.awaitHold(v, volume.Held)
	require.Len(t, holdChildren(b.monitor.PID()), 1)
	b.configure("")
	node.Eventually(t, "the child to end", func() bool { return len(holdChildren(b.monitor.PID())) == 0 })
	b.killAndRecover(v)
	assert.Zero(t, b.status(v).Hold)
	assert.Empty(t, holdChildren(b.monitor.PID()))
	assert.False(t, slices.ContainsFunc(b.monitor.Entries(), func(e node.Entry) bool { return event.Name(e.Event) == "VolumeNotHeld" }))
}

func running(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && !strings.Contains(string(status), "zombie")
}

// descriptorsOfThreads counts those of all the tables that a process's threads have.
func descriptorsOfThreads(pid int) int {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/fd/*", pid))
	distinct := map[string]bool{}
	for _, file := range files {
		target, _ := os.Readlink(file)
		distinct[filepath.Base(file)+target] = true
	}
	return len(distinct)
}

func TestEmbeddedMonitorHolds(t *testing.T) {
	t.Parallel()
	sandbox.NeedFUSE(t)
	sandbox.NeedRoot(t)
	n := node.New(t)
	d := n.StartDriver(driver.Config{KubeletDir: n.KubeletDir, StateDir: n.StateDir, Hold: time.Hour})
	v := d.NewVolume(node.VolumeSpec{})
	v.Seed("file", "text")
	c := n.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
	require.NoError(t, c.Open("/data/file"))
	node.Eventually(t, "the connection to be held", func() bool {
		return slices.ContainsFunc(holdChildren(d.PID()), func(child int) bool {
			files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", child))
			return slices.ContainsFunc(files, func(file string) bool { target, _ := os.Readlink(file); return strings.Contains(target, "pidfd") })
		})
	})
	v.KillDaemon()
	got, err := c.ReadHeld("/data/file")
	require.NoError(t, err)
	assert.Equal(t, "text", got)
}

// The test stands in for a process that serves several mounts, and gives one up.
func TestConnectionIsDeadWhenItsLastHolderClosesIt(t *testing.T) {
	onNewAndOldFUSE(t, func(t *testing.T, b *bed) {
		first, _, c := b.app()
		second, _, _ := b.app()
		require.NoError(t, c.Open("/data/file"))
		copies := map[*node.Volume]*os.File{first: connectionOf(t, first), second: connectionOf(t, second)}
		resume := b.pause() // so that both are looked for again
		b.awaitHold(first, volume.NotHeld)
		b.awaitHold(second, volume.NotHeld)
		resume()
		b.awaitHold(first, volume.Held)
		b.awaitHold(second, volume.Held)

		first.KillDaemon()
		call := waiting(t, c, func() error { _, err := c.ReadHeld("/data/file"); return err })
		assert.Equal(t, volume.Held, b.status(first).Hold.State)
		require.NoError(t, copies[first].Close())
		require.NoError(t, resultOf(t, call))
		assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor, second.Match))
	})
}
