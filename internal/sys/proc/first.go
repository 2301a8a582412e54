package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// runtimeID finds the ID in "ID", "cri-containerd-ID.scope", "crio-ID" and their like.
var runtimeID = regexp.MustCompile(`(?:^|[-/])([0-9a-f]{64})(?:$|/|\.scope)`)

// ContainerOf returns the UID of a process's pod, and the runtime's ID of its container. Either may be "".
func ContainerOf(pid int) (pod, container string) { return containerIn(read(pid, "cgroup")) }

func containerIn(cgroups string) (pod, container string) {
	pod, below := podOf(cgroups)
	// CRI-O's supervisor of a container has a cgroup beside it, with the same ID.
	if found := runtimeID.FindStringSubmatch(below); found != nil && !strings.HasPrefix(below, "crio-conmon-") {
		return pod, found[1]
	}
	return pod, ""
}

// Member names one process of a container, and no other that gets its PID later.
type Member struct {
	Pod       string `json:"pod"`
	Container string `json:"container"`
	PID       int    `json:"pid"`
	// Started counts ticks from the node's boot.
	Started uint64 `json:"started"`
}

// FirstOf returns the process that the runtime started for a container, or os.ErrProcessDone.
//
// That is the oldest in its cgroup. It is not process 1 where a pod shares a PID namespace,
// and does not have the lowest PID once those have wrapped around.
func FirstOf(pod, container string) (Member, error) {
	pids, err := listPIDs()
	if err != nil {
		return Member{}, fmt.Errorf("listing processes: %w", err)
	}
	var members []Member
	parents := map[int]int{}
	for _, pid := range pids {
		cgroups, err := os.ReadFile(Path(pid, "cgroup"))
		if isGone(err) {
			continue
		} else if err != nil { // it could be the one
			return Member{}, err
		}
		if inPod, in := containerIn(string(cgroups)); inPod != pod || in != container || in == "" {
			continue
		}
		stat, err := os.ReadFile(Path(pid, "stat"))
		if isGone(err) {
			continue
		} else if err != nil {
			return Member{}, err
		}
		started, _ := statField(string(stat), 22)
		parent, _ := statField(string(stat), 4)
		members, parents[pid] = append(members, Member{pod, container, pid, started}), int(parent)
	}
	// A child can start in its parent's tick.
	members = slices.DeleteFunc(members, func(m Member) bool { _, inside := parents[parents[m.PID]]; return inside })
	if len(members) == 0 {
		return Member{}, os.ErrProcessDone
	}
	return slices.MinFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(a.PID, b.PID)) }), nil
}

// Signal returns os.ErrProcessDone if the process has ended or left its container. The signal 0 only asks that.
func (m Member) Signal(signal unix.Signal) error {
	pidfd, err := unix.PidfdOpen(m.PID, 0)
	if isGone(err) || errors.Is(err, unix.EINVAL) { // the latter if a thread has the number now
		return os.ErrProcessDone
	} else if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer func() { _ = unix.Close(pidfd) }()

	// If the PID passes to another while these are read, the descriptor's process has ended, and gets no signal.
	cgroups, cgroupErr := os.ReadFile(Path(m.PID, "cgroup"))
	stat, statErr := os.ReadFile(Path(m.PID, "stat"))
	if err = cmp.Or(cgroupErr, statErr); err == nil {
		pod, container := containerIn(string(cgroups))
		if started, _ := statField(string(stat), 22); m != (Member{pod, container, m.PID, started}) {
			return os.ErrProcessDone
		}
		err = os.NewSyscallError("pidfd_send_signal", unix.PidfdSendSignal(pidfd, signal, nil, 0))
	}
	if isGone(err) {
		return os.ErrProcessDone
	}
	return err
}

func isGone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) }
