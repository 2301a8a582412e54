package server

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/internal/sys/reexec"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Node is what all servers know of the node's processes. The zero value is ready.
type Node struct {
	pods proc.Pods

	mu      sync.Mutex // held for a whole search
	began   time.Time
	waiting []proc.Wait
}

// waitingSince returns the threads that a search found waiting, which began after a time.
func (n *Node) waitingSince(since time.Time) []proc.Wait {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.began.After(since) {
		n.began, n.waiting = time.Now(), proc.Waits()
	}
	return n.waiting
}

// searchEvery is how often the node's threads are read while no new request has to wait.
const searchEvery = 2 * time.Second

// checkOutsiders keeps kubelet, and all else outside the pods, from waiting for a repair. Their requests cannot be told from a
// container's if the daemon had a PID namespace of its own, and they make none while they wait for a lock that a container's holds.
// So their threads are looked for. It returns those that it found, and is given those of the last check.
func (s *Server) checkOutsiders(overdue []pending, before []proc.Thread) (found []proc.Thread) {
	if len(overdue) == 0 || s.phase() >= Serving {
		return nil
	}
	since := time.Now().Add(-searchEvery)
	for _, p := range overdue {
		if asleep := p.read.Add(checkEvery / 2); asleep.After(since) {
			since = asleep
		}
	}
	// The pods' processes may wait, and so may the monitor's: a probe has its own deadline, and this one waits on behalf of an earlier connection.
	exempt := map[int]bool{}
	for _, wait := range s.users.node.waitingSince(since) {
		thread := wait.Thread
		if _, known := exempt[thread.PID]; !wait.Concerns(s.old.fs.Device, s.old.fs.Paths) {
			continue
		} else if !known {
			exempt[thread.PID] = s.users.includes(thread.PID) || reexec.IsChild(thread.PID)
		}
		if exempt[thread.PID] || thread.Activity() != proc.Waiting || s.phase() >= Serving {
			continue
		}
		if found = append(found, thread); slices.Contains(before, thread) {
			s.End(event.HoldFailed, fmt.Sprintf("%s waited for the volume, and is in none of its pods", proc.Describe(thread.PID)))
			break
		}
		s.refuseUser(thread, overdue)
	}
	return found
}

// refuseUser fails the requests of an outsider's user, if they cannot be a pod's.
func (s *Server) refuseUser(outsider proc.Thread, overdue []pending) {
	who, alive := identityOf(outsider.ID)
	if !alive || len(s.users.threadsOf(who.UID, who.GID)) > 0 {
		return
	}
	for _, p := range overdue {
		if p.Caller.Uid == who.UID && p.Caller.Gid == who.GID && !p.FromCache {
			s.requests.refuse(p.Unique, unix.ENOTCONN)
		}
	}
}
