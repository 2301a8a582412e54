package proc

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Path returns the path of a file in a process's directory.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// listPIDs lists the processes, without their threads.
func listPIDs() ([]int, error) { return numbered("/proc", -1) }

// numbered lists the numbers among the first limit names in dir, or among all if limit is -1.
func numbered(dir string, limit int) ([]int, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(limit)
	return numbersAmong(names), err
}

func numbersAmong(names []string) []int {
	numbers := make([]int, 0, len(names))
	for _, name := range names {
		if name[0] <= '9' {
			if n, err := strconv.Atoi(name); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	return numbers
}

// read returns a small file, or "" if its process is gone. It takes half the
// system calls of os.ReadFile, which counts when it runs for each process.
func read(pid int, name string) string { return readSmall(Path(pid, name)) }

func readSmall(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	var buf [8192]byte
	n, _ := unix.Read(fd, buf[:])
	return string(buf[:max(n, 0)])
}

// field returns the value of a "name:\tvalue" line, or "".
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// MountNamespace returns the inode number of a process's mount namespace, or 0
// if it is gone or may not be read. The kernel reuses these numbers.
func MountNamespace(pid int) uint64 { return namespace(pid, "mnt") }

func namespace(pid int, kind string) uint64 {
	link, _ := os.Readlink(Path(pid, "ns/"+kind))
	inode, _ := strconv.ParseUint(strings.Trim(strings.TrimPrefix(link, kind), ":[]"), 10, 64)
	return inode
}

// OpenMountNamespace opens the namespace of pid, and fails if it is not the one expected.
func OpenMountNamespace(pid int, expected uint64) (*os.File, error) {
	ns, err := os.Open(Path(pid, "ns/mnt"))
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(int(ns.Fd()), &st); err != nil || st.Ino != expected {
		_ = ns.Close()
		return nil, fmt.Errorf("process %d has left its mount namespace: %w", pid, os.ErrNotExist)
	}
	return ns, nil
}

// hasExeced reports whether a process has called exec since it was forked. A
// container runtime sets the mounts up in a process that has not.
func hasExeced(stat string) bool {
	const forkNoExec = 0x40 // PF_FORKNOEXEC
	flags, ok := flagsOf(stat)
	return ok && flags&forkNoExec == 0
}

func isKernelThread(pid int) bool {
	const kernelThread = 0x200000 // PF_KTHREAD
	flags, _ := flagsOf(read(pid, "stat"))
	return flags&kernelThread != 0
}

func flagsOf(stat string) (flags uint64, ok bool) { return statField(stat, 9) }

// statField takes a field's number as proc_pid_stat(5) gives it.
func statField(stat string, number int) (value uint64, ok bool) {
	// The command's name, which is the second and stands in brackets, may hold anything.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= number-3 {
		return 0, false
	}
	value, err := strconv.ParseUint(fields[number-3], 10, 64)
	return value, err == nil
}

// Describe names a process for a message.
func Describe(pid int) string {
	return fmt.Sprintf("process %d (%s)", pid, strings.TrimSpace(read(pid, "comm")))
}

// SeesNode reports whether the node's processes are visible from here. They
// are not in a pod without hostPID, where process 1 is the pod's own.
func SeesNode() bool {
	const initialPIDNamespace = 0xEFFFFFFC // PROC_PID_INIT_INO
	if namespace(os.Getpid(), "pid") == initialPIDNamespace {
		return true
	}
	environ, err := os.ReadFile(Path(1, "environ"))
	return err == nil && os.Getpid() != 1 && !startsPod(read(1, "cgroup"), string(environ), read(1, "comm"))
}

// siblingCgroup is how another container of our own pod looks from within a cgroup namespace.
var siblingCgroup = regexp.MustCompile(`(?m):/\.\./[^/.][^/\n]*$`)

// startsPod tells such a process by its files. A cgroup namespace hides the pod's name, but kubelet
// sets a variable in every container except the sandbox, whose program is mostly "pause".
func startsPod(cgroups, environ, comm string) bool {
	pod, _ := podOf(cgroups)
	return pod != "" || siblingCgroup.MatchString(cgroups) ||
		strings.Contains("\x00"+environ, "\x00KUBERNETES_SERVICE_HOST=") || comm == "pause\n"
}
