package e2e

import (
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

const moveMountBeneath = 0x200

// filter decides a system call's fate in every process that the calling
// goroutine starts from now on, by whether the argument at index has a bit of mask.
func filter(t *testing.T, call, index, mask, ifSet, ifClear uint32) {
	runtime.LockOSThread() // never unlocked, so the thread and its filter end with the goroutine
	const load, jump, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	steps := []unix.SockFilter{
		{Code: load}, {Code: jump | unix.BPF_JEQ, K: call, Jf: 4},
		{Code: load, K: 16 + 8*index}, {Code: jump | unix.BPF_JSET, K: mask, Jf: 1},
		{Code: answer, K: ifSet}, {Code: answer, K: ifClear}, {Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(steps)), Filter: &steps[0]}
	_, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	assert.Zero(t, failure)
}

// withoutMountBeneath answers as Linux before 6.5 does.
func withoutMountBeneath(t *testing.T) {
	filter(t, unix.SYS_MOVE_MOUNT, 4, moveMountBeneath, unix.SECCOMP_RET_ERRNO|uint32(unix.EINVAL), unix.SECCOMP_RET_ALLOW)
}

// without answers a system call as a kernel does that lacks it.
func without(t *testing.T, call uint32) {
	const missing = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	filter(t, call, 0, 0, missing, missing)
}

// withoutMountSetattr answers as Linux before 5.12 does.
func withoutMountSetattr(t *testing.T) {
	withoutMountBeneath(t)
	without(t, unix.SYS_MOUNT_SETATTR)
}

// withoutOpenat2 answers as Linux before 5.6 does.
func withoutOpenat2(t *testing.T) {
	withoutMountSetattr(t)
	without(t, unix.SYS_OPENAT2)
	without(t, unix.SYS_PIDFD_GETFD)
}

// launchFiltered launches the monitor, and nothing else, under the filters that apply sets.
func (b *bed) launchFiltered(apply func(*testing.T)) {
	var launching sync.WaitGroup
	launching.Go(func() {
		apply(b.t)
		b.monitor = b.LaunchMonitor(b.flags...)
	})
	launching.Wait()
}
