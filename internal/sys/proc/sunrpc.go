package proc

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writesInFlight reports whether the kernel's NFS client waits for a server to
// take a write. That is the only trace of data whose writer has let go of it,
// as by unmapping a file, and it is sent all the same when the server returns.
//
// The list of calls is in debugfs, of which this makes a mount that is attached
// nowhere. It reports false on a kernel without CONFIG_SUNRPC_DEBUG, or under lockdown.
func writesInFlight(server string) bool {
	context, err := unix.Fsopen("debugfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(context) }()
	if unix.FsconfigCreate(context) != nil {
		return false
	}
	root, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(root) }()

	clients, _ := filepath.Glob(fmt.Sprintf("/proc/self/fd/%d/sunrpc/rpc_clnt/*", root))
	for _, client := range clients {
		transport, _ := os.ReadFile(client + "/xprt/info")
		host := field(string(transport), "addr")
		port := field(string(transport), "port")
		if net.JoinHostPort(host, port) != server {
			continue
		}
		tasks, _ := os.ReadFile(client + "/tasks")
		if containsAny(string(tasks), " WRITE ", " COMMIT ") {
			return true
		}
	}
	return false
}
