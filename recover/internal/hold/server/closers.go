package server

import (
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// noteClosers ends the survey. A descriptor that is being closed is no longer in /proc, and its flush does not say what it was
// opened for. On a file that others append to, it could be a writer's whose data is lost. So those flushes are told from later ones.
func (s *Server) noteClosers() {
	var unsent int32
	for _, pid := range s.users.processes() {
		for _, thread := range proc.Threads(pid) {
			if thread.AwaitsTurnToFlush() {
				unsent++
			}
		}
	}
	_ = s.old.ask() // requests come in order, so all that were sent before this one have been read
	s.surveyEnded = time.Now()
	for _, p := range s.requests.olderThan(0) { // one of which has the lock that they wait for
		if n := s.nodes.get(p.Node); n != nil {
			n.unsentFlushes.Store(unsent)
		}
	}
}

// closesUnseen reports whether a request is the flush of a descriptor that the survey could not see, on a file that is carried on and may have had a writer.
func (s *Server) closesUnseen(p *pending, n *node) bool {
	if p.Op != wire.Flush || n == nil || n.legacy == nil || (n.legacy.access != proc.Appends && n.legacy.writers != unknown) {
		return false
	}
	// The kernel gives a lock to those who wait for it in turn.
	return p.read.Before(s.surveyEnded) || (n.unsentFlushes.Load() > 0 && n.unsentFlushes.Add(-1) >= 0)
}
