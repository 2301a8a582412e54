package server

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// For how many checks in a row a process must be unable to end, before its requests are failed and before we let go.
const abandonAfter, letGoAfter = 2, 10

// checkStuck lets a killed process end. Not even SIGKILL ends the wait for a request that has been
// read, or for the flush of a file that is closed, and the kernel does not tell us of that signal.
func (s *Server) checkStuck(overdue []pending) {
	pid, checks := s.users.longestStuck(len(overdue) > 0)
	if checks < abandonAfter {
		return
	}
	for _, p := range overdue {
		dying := p.interrupted || p.Op == wire.Flush // all that can be said of a caller that is not named
		if s.old.seesCallers.Load() && p.Caller.Pid != 0 {
			dying = proc.CannotEnd(int(p.Caller.Pid))
		}
		if dying && p.Op == wire.Flush { // a close is never repeated
			s.requests.refuse(p.Unique, unix.EIO)
		} else if dying {
			s.requests.refuse(p.Unique, unix.EINTR)
		}
	}
	// It may wait for a lock in the kernel that another's request holds.
	if checks >= letGoAfter && s.phase() < Serving {
		s.End(event.HoldFailed, fmt.Sprintf("%s could not end while the volume's calls waited", proc.Describe(pid)))
	}
}
