package server

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
)

// users are the processes of the pods that have the filesystem.
type users struct {
	node *Node
	uids []string

	mu    sync.Mutex
	stuck map[int]int // for how many checks in a row, by PID
}

func (u *users) processes() (pids []int) {
	_, _ = u.node.pods.Refresh() // those that are known are still returned
	for _, uid := range u.uids {
		for _, c := range u.node.pods.Get(uid).Containers {
			pids = append(pids, c.PIDs...)
		}
	}
	return pids
}

func identityOf(pid int) (caller.Identity, bool) {
	user, alive := proc.UserOf(pid)
	if !proc.SharesUserNamespace(pid) { // its capabilities count only there
		user.Capabilities = 0
	}
	return caller.Process(user.UID, user.GID, user.Groups, user.Capabilities), alive
}

func including(set []caller.Identity, id caller.Identity) []caller.Identity {
	if slices.ContainsFunc(set, id.Equal) {
		return set
	}
	return append(set, id)
}

// threadsOf returns the pods' threads that have this user and group.
func (u *users) threadsOf(uid, gid uint32) map[proc.Thread]caller.Identity {
	found := map[proc.Thread]caller.Identity{}
	for _, pid := range u.processes() {
		for _, thread := range proc.Threads(pid) {
			if id, alive := identityOf(thread.ID); alive && id.UID == uid && id.GID == gid {
				found[thread] = id
			}
		}
	}
	return found
}

// asleepWithin is how long a thread may take from making a request to waiting for it.
const asleepWithin = time.Second

// identity returns who is asking. A request names a user and a group, and a thread only within the daemon's PID namespace.
// Without the thread, it gets the other groups and the capabilities that all have who could be waiting for it at this moment.
func (u *users) identity(c fuse.Caller, named bool) caller.Identity {
	bare := caller.Identity{UID: c.Uid, GID: c.Gid}
	if named {
		if id, alive := identityOf(int(c.Pid)); alive && id.UID == c.Uid && id.GID == c.Gid {
			return id
		}
		return bare
	}
	for began := time.Now(); time.Since(began) < asleepWithin; time.Sleep(time.Millisecond) {
		var possible []caller.Identity
		var waits bool
		for thread, id := range u.threadsOf(c.Uid, c.Gid) {
			if activity := thread.Activity(); activity != proc.Elsewhere {
				possible, waits = append(possible, id), waits || activity == proc.Waiting
			}
		}
		if waits {
			return caller.Least(possible)
		} else if len(possible) == 0 {
			break
		}
	}
	return bare
}

// excludes reports whether a thread is known to be none of the pods': the driver's, kubelet's or a probe's.
// named says that the daemon's PID namespace was ours. If not, only a thread in that namespace has a number.
func (u *users) excludes(thread uint32, named bool) bool {
	if thread == 0 || !named {
		return thread != 0
	}
	if _, err := os.Stat("/proc/self/task/" + strconv.Itoa(int(thread))); err == nil { // on behalf of an earlier connection
		return false
	}
	_, alive := proc.UserOf(int(thread))
	return alive && !u.includes(int(thread))
}

func (u *users) includes(thread int) bool {
	return slices.ContainsFunc(u.uids, func(uid string) bool { return proc.InPod(thread, uid) })
}

// longestStuck counts one more check, and returns the process that has been unable to end for the most of them.
func (u *users) longestStuck(anyWaits bool) (pid, checks int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	before := u.stuck
	if u.stuck = nil; !anyWaits {
		return 0, 0
	}
	u.stuck = map[int]int{}
	_, _ = u.node.pods.Refresh() // those that are known are still looked at
	for _, uid := range u.uids {
		for _, each := range u.node.pods.Members(uid) {
			if !proc.CannotEnd(each) {
				continue
			}
			if u.stuck[each] = before[each] + 1; u.stuck[each] > checks {
				pid, checks = each, u.stuck[each]
			}
		}
	}
	return pid, checks
}
