package proc

import (
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Container is a mount namespace whose processes belong to a pod.
type Container struct {
	// ID is not shared with any container before or after it.
	ID        string
	Namespace uint64
	// PIDs is in rising order.
	PIDs []int
	// Starting is true while the runtime is still making the mounts.
	Starting bool
}

// Pod is what /proc shows of one pod.
type Pod struct {
	Containers []Container
	// Sandboxed is true under gVisor or Kata, whose applications do not use the node's mounts.
	Sandboxed bool
	// Hidden is true if it has processes that this one is not allowed to look into.
	Hidden bool
}

// Pods is an index of processes by pod. The zero value is empty and ready.
type Pods struct {
	sweeping sync.Mutex // guards the next three
	census   Census
	swept    time.Time
	rechecks int

	mu        sync.Mutex
	processes map[int]process
	byPod     map[string]map[int]struct{}
}

type process struct {
	pod, cgroup, program string
	namespace            uint64
	execed               bool
	// mounts is a checksum of the first of them, which tells when a young container is still being set up.
	mounts uint32
	// hidden is true if its namespace may not be read, and unread if nothing could be, as for want of descriptors.
	hidden, unread bool
}

// Refresh reads the processes that are new, and returns the UIDs of the pods
// whose containers changed. Callers that wait together share one sweep.
func (p *Pods) Refresh() (changed []string, err error) { return p.RefreshSince(time.Now()) }

// RefreshSince is Refresh for a caller who has waited since asked.
func (p *Pods) RefreshSince(asked time.Time) (changed []string, err error) {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	if p.swept.After(asked) {
		return nil, nil
	}
	p.swept = time.Now()
	return p.update(p.census.Sweep)
}

// Glance is Refresh with the cost and the limits of Census.Glance.
func (p *Pods) Glance() (changed []string, err error) {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	return p.update(p.census.Glance)
}

func (p *Pods) update(sweep func(visit func(pid int) bool) (ended []int, err error)) (changed []string, err error) {
	pods := map[string]struct{}{}
	ended, err := sweep(func(pid int) bool {
		p.set(pid, readProcess(pid), pods)
		return false // it may yet mount, and exec
	})
	for _, pid := range ended {
		p.set(pid, process{}, pods)
	}
	return slices.Collect(maps.Keys(pods)), err
}

// recheckShares is how many calls to Recheck it takes to look at every process.
const recheckShares = 8

// Recheck makes the next Refresh read again each process that could not be read.
// Of a share of the others, it adds those whose namespace has changed: they
// became a container late, or their PID was reused.
func (p *Pods) Recheck() {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	p.rechecks++
	// Only a sweep writes to the map, so holding its lock is enough to read.
	for pid, known := range p.processes {
		inShare := pid%recheckShares == p.rechecks%recheckShares
		if known.unread || (inShare && MountNamespace(pid) != known.namespace) {
			p.census.Forget(pid)
		}
	}
}

func readProcess(pid int) process {
	cgroups := read(pid, "cgroup")
	found := process{namespace: MountNamespace(pid), unread: cgroups == ""}
	if found.pod, found.cgroup = podOf(cgroups); found.pod == "" {
		return found
	}
	// Read in this order, a process that has execed is in its final namespace.
	found.execed = hasExeced(read(pid, "stat"))
	found.namespace = MountNamespace(pid)
	found.mounts = crc32.ChecksumIEEE([]byte(read(pid, "mountinfo")))
	exe, err := os.Readlink(Path(pid, "exe"))
	found.hidden = os.IsPermission(err)
	found.program = filepath.Base(strings.TrimSuffix(exe, " (deleted)"))
	return found
}

func (p process) isSandbox() bool {
	return p.program == "runsc" || p.program == "virtiofsd" || strings.HasPrefix(p.program, "containerd-shim-kata")
}

// set records a process, or with a zero value its end, and adds the pods that
// gained or lost a container to changed.
func (p *Pods) set(pid int, now process, changed map[string]struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.processes == nil {
		p.processes, p.byPod = map[int]process{}, map[string]map[int]struct{}{}
	}
	was := p.processes[pid]
	if was == now {
		return
	}
	delete(p.processes, pid)
	if delete(p.byPod[was.pod], pid); len(p.byPod[was.pod]) == 0 {
		delete(p.byPod, was.pod)
	}
	for _, each := range []process{was, now} {
		if each.pod != "" && !p.hasTwin(each) {
			changed[each.pod] = struct{}{}
		}
	}
	if now == (process{}) {
		return
	}
	p.processes[pid] = now
	if now.pod != "" {
		if p.byPod[now.pod] == nil {
			p.byPod[now.pod] = map[int]struct{}{}
		}
		p.byPod[now.pod][pid] = struct{}{}
	}
}

// hasTwin reports whether the index has a process that stands for the same running container.
func (p *Pods) hasTwin(of process) bool {
	for pid := range p.byPod[of.pod] {
		if other := p.processes[pid]; other.namespace == of.namespace && other.cgroup == of.cgroup && other.execed {
			return true
		}
	}
	return false
}

// Get returns the pod's containers that the last Refresh found and that still run.
func (p *Pods) Get(uid string) Pod {
	p.mu.Lock()
	members := make(map[int]process, len(p.byPod[uid]))
	for pid := range p.byPod[uid] {
		members[pid] = p.processes[pid]
	}
	// A pod's helper processes may live in the node's namespace, or in ours.
	outside := []uint64{0, p.processes[1].namespace, p.processes[os.Getpid()].namespace}
	p.mu.Unlock()

	var pod Pod
	for _, pid := range slices.Sorted(maps.Keys(members)) {
		member := members[pid]
		pod.Sandboxed, pod.Hidden = pod.Sandboxed || member.isSandbox(), pod.Hidden || member.hidden
		// A process may make a namespace of its own at any age, and its PID may have gone to another.
		indexed := member.namespace
		if member.namespace = MountNamespace(pid); slices.Contains(outside, member.namespace) || (member.namespace != indexed && !InPod(pid, uid)) {
			continue
		}
		i := slices.IndexFunc(pod.Containers, func(c Container) bool { return c.Namespace == member.namespace })
		if i < 0 {
			i = len(pod.Containers)
			id := uid + "/" + member.cgroup + "/" + strconv.FormatUint(member.namespace, 10)
			pod.Containers = append(pod.Containers, Container{ID: id, Namespace: member.namespace, Starting: true})
		}
		c := &pod.Containers[i]
		c.PIDs = append(c.PIDs, pid)
		c.Starting = c.Starting && !member.execed && !hasExeced(read(pid, "stat"))
	}
	return pod
}

// Members returns the pod's processes that the last Refresh found, those that are exiting included.
func (p *Pods) Members(uid string) []int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.byPod[uid]))
}

// InPod reports whether pid is, at this moment, a process of the pod.
func InPod(pid int, uid string) bool {
	found, _ := podOf(read(pid, "cgroup"))
	return found == uid
}

// SharesUserNamespace reports whether pid is in this process's user namespace.
func SharesUserNamespace(pid int) bool {
	return namespace(pid, "user") == namespace(os.Getpid(), "user")
}
