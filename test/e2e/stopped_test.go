package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// children lists the monitor's child processes.
func (b *bed) children() (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", b.monitor.PID()))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for _, field := range strings.Fields(string(text)) {
			pid, err := strconv.Atoi(field)
			require.NoError(b.t, err)
			pids = append(pids, pid)
		}
	}
	return pids
}

// freeze stops the monitor and its children for a time, as a frozen cgroup would. meanwhile runs at its start.
func (b *bed) freeze(length time.Duration, meanwhile func()) {
	all := append([]int{b.monitor.PID()}, b.children()...)
	for _, pid := range all {
		require.NoError(b.t, unix.Kill(pid, unix.SIGSTOP))
	}
	node.Eventually(b.t, "the monitor to stop", func() bool {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", all[0]))
		return strings.Contains(string(text), ") T ")
	})
	meanwhile()
	time.Sleep(length) // the pause is the input
	// The monitor goes first, and finds its timers overdue and no answers yet.
	for _, pid := range all {
		_ = unix.Kill(pid, unix.SIGCONT) // a monitor that is wrong has killed it
		time.Sleep(20 * time.Millisecond)
	}
}

func TestOwnPauseMakesNoVolumeUnresponsive(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=3s")
	v, pod, _ := b.app()
	b.awaitKnown(v, pod)
	children := b.children()
	v.SetFaults(filesystem.Faults{Hang: true})
	node.Eventually(t, "a probe to be under way", func() bool { return v.Stats().Hanging > 0 })
	b.freeze(3500*time.Millisecond, func() { v.SetFaults(filesystem.Faults{}) })

	b.awaitProbes(v, 3)
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
	assert.Equal(t, children, b.children())
}

func TestOwnPauseFailsNoCallToADriver(t *testing.T) {
	b := newBed(t, driver.Config{}, "--call-timeout=3s")
	v, pod, c := b.app()
	b.awaitKnown(v, pod)
	b.driver.Inject(driver.Fault{Method: driver.Stage, Kind: driver.HoldAfter, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.freeze(3500*time.Millisecond, b.driver.Release)

	node.Await[event.VolumeRecovered](b.monitor)
	assert.Empty(t, node.All[event.RemountFailed](b.monitor))
	reads(t, c, "/data/file", "root")
}
