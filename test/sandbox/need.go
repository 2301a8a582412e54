package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// T is the part of testing.TB that the Need functions use.
type T interface {
	Helper()
	Skipf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Missing skips the test for want of something, and says so on standard error.
// With CI=true it fails instead, so that a green run means that everything ran.
func Missing(t T, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s", what)
	}
	fmt.Fprintln(os.Stderr, "sandbox: SKIPPING a test that needs", what)
	t.Skipf("needs %s", what)
}

// Need stops a test that may not mount.
func Need(t T) {
	t.Helper()
	if !Active() {
		Missing(t, "a sandbox: sandbox.Main in TestMain, and root or user namespaces")
	}
}

// NeedFUSE stops a test that may not mount FUSE.
func NeedFUSE(t T) {
	t.Helper()
	Need(t)
	// No trial open: its close would look like a daemon's exit to other tests.
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		Missing(t, fmt.Sprintf("access to /dev/fuse (%v)", err))
	}
}

// NeedRoot stops a test that is root only of a user namespace, which may
// mount neither block devices nor NFS.
func NeedRoot(t T) {
	t.Helper()
	Need(t)
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	if strings.Join(strings.Fields(string(mapping)), " ") != "0 0 4294967295" {
		Missing(t, "the machine's root user")
	}
}

// NeedKernel stops a test on a Linux older than major.minor.
func NeedKernel(t T, major, minor int) {
	t.Helper()
	var name unix.Utsname
	var hasMajor, hasMinor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &hasMajor, &hasMinor)
	if hasMajor < major || hasMajor == major && hasMinor < minor {
		Missing(t, fmt.Sprintf("Linux %d.%d or later", major, minor))
	}
}

// NeedProgram returns the path of a program, and stops the test if there is none.
func NeedProgram(t T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on PATH")
	}
	return path
}
