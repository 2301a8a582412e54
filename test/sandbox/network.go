package sandbox

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

const offlineEnv = "CSI_MEDIC_SANDBOX_OFFLINE"

// MainOffline is Main with a network namespace that has loopback alone, for
// tests that start servers and their clients. It needs root.
func MainOffline(m *testing.M) {
	Offline()
	Main(m)
}

// Offline gives the sandbox that this goroutine goes on to start a network namespace that has loopback alone.
func Offline() {
	if os.Getenv(stageEnv) == "" && !Active() {
		// The namespace is this thread's, and the sandbox is started from it.
		runtime.LockOSThread()
		if err := leaveNetwork(); err != nil {
			warn(err)
		}
	}
}

// NeedOffline stops a test that shares the machine's network.
func NeedOffline(t T) {
	t.Helper()
	NeedRoot(t)
	if os.Getenv(offlineEnv) != "1" {
		Missing(t, "a network namespace: sandbox.MainOffline in TestMain, and root")
	}
}

func leaveNetwork() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("making a network namespace: %w", err)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening a socket: %w", err)
	}
	defer func() { _ = unix.Close(socket) }()
	loopback, _ := unix.NewIfreq("lo") // Only a long name is refused.
	loopback.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
		return fmt.Errorf("bringing loopback up: %w", err)
	}
	return os.Setenv(offlineEnv, "1")
}
