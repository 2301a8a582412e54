package proc

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// CannotEnd reports whether a thread of the process has been killed or is exiting, and sleeps where no signal wakes it.
func CannotEnd(pid int) bool {
	const exiting = 0x4 // PF_EXITING
	threads, _ := numbered(Path(pid, "task"), -1)
	return slices.ContainsFunc(threads, func(thread int) bool {
		stat := read(pid, "task/"+strconv.Itoa(thread)+"/stat")
		flags, _ := flagsOf(stat)
		pending, _ := statField(stat, 31) // any fatal signal shows as SIGKILL in each thread
		return strings.HasPrefix(stat[strings.LastIndexByte(stat, ')')+1:], " D") && (flags&exiting != 0 || pending&(1<<(unix.SIGKILL-1)) != 0)
	})
}
