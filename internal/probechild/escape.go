package probechild

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// escapeAfter is how long a killed child may take to end before it counts as stuck.
const escapeAfter = 250 * time.Millisecond

// escape moves each child that SIGKILL did not end to the node's root cgroup.
//
// Kubelet cannot remove a pod while its cgroup holds a thread, so such a child
// would hold up the monitor's own deletion or upgrade for as long as the volume
// hangs. A killed process runs no more of its code, and ends when its call
// returns. Without the node's processes in view, or the right to move one, this
// does nothing.
func escape() {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" || !proc.SeesNode() {
		return
	}
	stuck := children()
	for deadline := time.Now().Add(escapeAfter); len(stuck) > 0 && time.Now().Before(deadline); stuck = children() {
		time.Sleep(5 * time.Millisecond)
	}
	if stuck = slices.DeleteFunc(stuck, func(pid string) bool { return !killed(pid) }); len(stuck) == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so that the thread ends with the namespace that it joins
		joinNodesCgroupNamespace()
		moveToRootCgroup(stuck)
	}()
	<-done
}

// joinNodesCgroupNamespace is for a container that is not privileged, which under cgroup v2 has a cgroup
// namespace of its own. With systemd's nsdelegate, no thread in there may move a process out of it.
func joinNodesCgroupNamespace() {
	if node, err := os.Open("/proc/1/ns/cgroup"); err == nil {
		defer node.Close()
		_ = unix.Setns(int(node.Fd()), unix.CLONE_NEWCGROUP)
	}
}

func moveToRootCgroup(pids []string) {
	// A container's own /sys/fs/cgroup may show only its subtree. Version 1 has a root for each controller.
	roots := []string{"/proc/1/root/sys/fs/cgroup/cgroup.procs"}
	if _, err := os.Stat(roots[0]); err != nil {
		roots, _ = filepath.Glob("/proc/1/root/sys/fs/cgroup/*/cgroup.procs")
	}
	for _, root := range roots {
		for _, pid := range pids {
			_ = os.WriteFile(root, []byte(pid), 0)
		}
	}
}

func children() (pids []string) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		pids = append(pids, strings.Fields(string(text))...)
	}
	return pids
}

// killed reports whether the process has SIGKILL pending, as it does until its last thread ends.
func killed(pid string) bool {
	status, _ := os.ReadFile(filepath.Join("/proc", pid, "status"))
	for line := range strings.Lines(string(status)) {
		if mask, ok := strings.CutPrefix(line, "ShdPnd:"); ok {
			pending, _ := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
			return pending&(1<<(unix.SIGKILL-1)) != 0
		}
	}
	return false
}
