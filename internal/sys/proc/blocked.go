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
	const closing = "is waiting in close for its data to be written"
	whole, err := os.ReadFile(Path(pid, task+"/stack"))
	stack := string(whole)
	if err != nil { // reading it takes CAP_SYS_ADMIN, where its top frame does not
		stack = " " + read(pid, task+"/wchan") + "+"
	}
	if containsAny(stack, " nfs_file_flush+", " nfs4_file_flush+", " nfs_wb_all+", " fuse_flush+", " cifs_flush+") {
		return closing, ""
	}
	// The last two wait behind another thread, for a directory or a name.
	remote := containsAny(stack, "nfs", "fuse", "cifs", " rpc_wait", " request_wait_answer", " rwsem_down", " d_alloc_parallel+")
	// A top frame alone does not show which filesystem a thread waits for.
	unsure := err != nil && (remote || strings.HasPrefix(field(read(pid, task+"/status"), "State"), "D"))
	if !remote && !unsure {
		return "", ""
	}
	switch call = read(pid, task+"/syscall"); {
	case changesFiles(call):
		how = "is waiting to open a file for writing, or to rename or remove one"
	case unsure && (call == "" || strings.HasPrefix(call, strconv.Itoa(unix.SYS_CLOSE)+" ")):
		how = closing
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
