package proc

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// lasting is how long a thread must stay in one call to count as blocked, rather than busy on a filesystem that works.
const lasting = 50 * time.Millisecond

// blockedWriting says how a thread of pid waits to change a network or FUSE
// filesystem, or "". Such a thread shows no descriptor, and goes on when the server returns.
func blockedWriting(pid int) string {
	threads, _ := numbered(Path(pid, "task"), -1)
	for _, tid := range threads {
		task := "task/" + strconv.Itoa(tid)
		if how, call := threadWriting(pid, task); how != "" {
			time.Sleep(lasting)
			if again, sameCall := threadWriting(pid, task); again == how && sameCall == call {
				return how
			}
		}
	}
	return ""
}

// threadWriting also returns the thread's system call, with its arguments.
func threadWriting(pid int, task string) (how, call string) {
	stack, err := os.ReadFile(Path(pid, task+"/stack"))
	switch {
	case err != nil: // with no stack to read, any thread that waits for I/O may be the one
		if strings.HasPrefix(field(read(pid, task+"/status"), "State"), "D") {
			how = "is waiting for I/O"
		}
	case containsAny(string(stack), " nfs_file_flush+", " nfs4_file_flush+", " nfs_wb_all+", " fuse_flush+", " cifs_flush+"):
		how = "is waiting in close for its data to be written"
	// The last two wait behind another thread, for a directory or a name.
	case containsAny(string(stack), "nfs", "fuse", "cifs", " rwsem_down", " d_alloc_parallel+"):
		if call = read(pid, task+"/syscall"); changesFiles(call) {
			how = "is waiting to open a file for writing, or to rename or remove one"
		}
	}
	return how, call
}

// changesFiles reads a line of /proc/PID/syscall: the number, then the arguments in hexadecimal.
func changesFiles(call string) bool {
	var number int
	var args [3]uint64
	if _, err := fmt.Sscan(call, &number, &args[0], &args[1], &args[2]); err != nil {
		return false
	}
	writes := func(flags uint64) bool { return flags&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != 0 }
	switch number {
	case unix.SYS_OPENAT:
		return writes(args[2])
	case legacyOpen:
		return writes(args[1])
	case unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT, unix.SYS_TRUNCATE, unix.SYS_MKDIRAT, unix.SYS_LINKAT, unix.SYS_SYMLINKAT:
		return true
	default:
		return slices.Contains(legacyChanges(), number)
	}
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
