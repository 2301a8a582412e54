package compat

import (
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
)

// record has a monitor killed in mid-repair, and stores what it left.
func (c crash) record(w *workload, into fixture) {
	m := w.startMonitor()
	w.startPod()
	node.Eventually(w.t, "the nested mount to be stored", func() bool {
		files := stateFiles(w.t, w.StateDir, "containers")
		return len(files) == 1 && strings.Contains(read(w.t, filepath.Join(w.StateDir, files[0])), `"nested"`)
	})
	c.interrupt(w, m)
	into.store(w)
}

// killAtCall kills the daemon, and then the monitor when its repair makes the given call.
func killAtCall(method driver.Method, faults ...driver.Fault) func(*workload, *node.Monitor) {
	return func(w *workload, m *node.Monitor) {
		w.driver.Inject(append(faults, driver.Fault{Kind: driver.HoldBefore, Method: method})...)
		w.volume.KillDaemon()
		w.driver.AwaitHeld()
		m.Kill()
	}
}

func killAfterFailover(w *workload, m *node.Monitor) {
	w.failOver(m)
	killAtCall(driver.Publish)(w, m)
}

// killInSwap has a monitor killed after it has detached a mount that it was about to replace.
func killInSwap(w *workload, m *node.Monitor) {
	m.Stop()
	w.killAndRemount()
	var launching sync.WaitGroup
	launching.Go(func() {
		runtime.LockOSThread() // never unlocked, so the thread and its filter end with the goroutine
		assert.NoError(w.t, killAtPlainMove())
		m = w.LaunchMonitor(w.flags()...)
	})
	launching.Wait()
	require.Equal(w.t, -1, m.Wait())
}

// killAtPlainMove makes move_mount refuse MOVE_MOUNT_BENEATH in this thread's
// children, as Linux before 6.5 does, and kill the one that then goes without.
func killAtPlainMove() error {
	const load, jump, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	const flagsOffset, beneath = 16 + 8*4, 0x200
	steps := []unix.SockFilter{
		{Code: load}, {Code: jump | unix.BPF_JEQ, K: unix.SYS_MOVE_MOUNT, Jf: 4},
		{Code: load, K: flagsOffset}, {Code: jump | unix.BPF_JSET, K: beneath, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)}, {Code: answer, K: unix.SECCOMP_RET_KILL_PROCESS},
		{Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(steps)), Filter: &steps[0]}
	if _, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); failure != 0 {
		return failure
	}
	return nil
}
