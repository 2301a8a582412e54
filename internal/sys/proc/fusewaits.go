package proc

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Thread is one of a process's. Its ID also names it in /proc.
type Thread struct{ PID, ID int }

// Threads returns those of a process.
func Threads(pid int) (threads []Thread) {
	ids, _ := numbered(Path(pid, "task"), -1)
	for _, id := range ids {
		threads = append(threads, Thread{pid, id})
	}
	return threads
}

func (t Thread) read(name string) string { return read(t.PID, "task/"+strconv.Itoa(t.ID)+"/"+name) }

func (t Thread) state() string {
	stat := t.read("stat")
	return stat[strings.LastIndexByte(stat, ')')+1:]
}

// Activity is what a thread is doing, as far as FUSE goes.
type Activity int

// The activities.
const (
	Elsewhere Activity = iota // it has ended, or sleeps for something else
	Running                   // which includes being about to sleep
	Waiting                   // for a FUSE request, or where no signal wakes it, as for a lock that such a request holds
)

// Activity does not tell which filesystem the thread waits for.
func (t Thread) Activity() Activity {
	switch state := t.state(); {
	case strings.HasPrefix(state, " R"):
		return Running
	case strings.HasPrefix(state, " D"):
		return Waiting
	case !strings.HasPrefix(state, " S"):
		return Elsewhere
	}
	where := t.read("wchan")
	if where == "0" && strings.HasPrefix(t.state(), " S") { // on Linux 5.10 it reads 0 for every thread
		where = t.read("stack")
	}
	switch {
	case where == "0": // it has been woken since
		return Running
	case containsAny(where, "request_wait_answer", "fuse_") && !strings.Contains(where, "fuse_dev"): // the last is where daemons wait
		return Waiting
	default:
		return Elsewhere
	}
}

// AwaitsTurnToFlush reports whether the thread is closing a FUSE file, and waits for a lock or for its pages before it can tell the daemon.
func (t Thread) AwaitsTurnToFlush() bool {
	if t.Activity() != Waiting {
		return false
	}
	stack := t.read("stack")
	return strings.Contains(stack, " fuse_flush+") && !containsAny(stack, " request_wait_answer+", "fuse_simple_request+")
}

// Wait is a thread whose Activity was Waiting, with what shows for which filesystem.
type Wait struct {
	Thread
	// devices are the FUSE filesystems on which its process has something open, and paths those in its system call.
	devices []uint64
	paths   []string
}

// Concerns reports whether it could be for a FUSE filesystem that was mounted at dirs.
func (w Wait) Concerns(device uint64, dirs []string) bool {
	return slices.Contains(w.devices, device) || slices.ContainsFunc(w.paths, func(name string) bool {
		// A container may have the node's directories below one of its own.
		return slices.ContainsFunc(dirs, func(dir string) bool { return strings.Contains(name+"/", dir+"/") })
	})
}

// Waits reads every thread on the node.
func Waits() (waits []Wait) {
	pids, _ := listPIDs()
	for _, pid := range pids {
		waits = append(waits, waitsOf(pid)...)
	}
	return waits
}

// linkInProc matches the kind of path with which kubelet binds a subPath.
var linkInProc = regexp.MustCompile(`^/proc/\d+/fd/\d+$`)

func waitsOf(pid int) (waits []Wait) {
	calls, faults := map[Thread]string{}, false
	for _, t := range Threads(pid) {
		if t.Activity() == Waiting {
			calls[t] = t.read("syscall")
			faults = faults || strings.HasPrefix(calls[t], "-1 ")
		}
	}
	if len(calls) == 0 {
		return nil
	}
	links := []string{Path(pid, "cwd")}
	fds, _ := numbered(Path(pid, "fd"), -1)
	for _, fd := range fds {
		links = append(links, Path(pid, "fd/"+strconv.Itoa(fd)))
	}
	for t, call := range calls {
		w := Wait{Thread: t}
		if !faults { // a page fault that waits can keep its process's memory from being read
			w.paths = t.pathsIn(call)
		}
		waits, links = append(waits, w), append(links, slices.DeleteFunc(slices.Clone(w.paths), func(p string) bool { return !linkInProc.MatchString(p) })...)
	}
	var devices []uint64
	for _, link := range links {
		if _, device, ok := FUSENodeAt(link); ok && !slices.Contains(devices, device) {
			devices = append(devices, device)
		}
	}
	for i := range waits {
		waits[i].devices = devices
	}
	return waits
}

// pathsIn reads each argument of the thread's system call as if it were a path, which is the same on every architecture.
func (t Thread) pathsIn(call string) (paths []string) {
	var number int
	var args [4]uint64
	if _, err := fmt.Sscan(call, &number, &args[0], &args[1], &args[2], &args[3]); err != nil {
		return nil
	}
	memory, err := os.Open(Path(t.ID, "mem"))
	if err != nil {
		return nil
	}
	defer memory.Close()
	text := make([]byte, unix.PathMax)
	for i, address := range args {
		size, _ := memory.ReadAt(text, int64(address)) // most are no address
		name := unix.ByteSliceToString(text[:size])
		if name == "" {
			continue
		}
		var dir string
		if !path.IsAbs(name) {
			link := "cwd"
			if i > 0 && args[i-1] < 1<<31 { // the descriptor of a call such as openat
				link = "fd/" + strconv.FormatUint(args[i-1], 10)
			}
			dir, _ = os.Readlink(Path(t.ID, link))
		}
		paths = append(paths, path.Join(dir, name))
	}
	return paths
}
