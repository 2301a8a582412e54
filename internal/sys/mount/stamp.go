package mount

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Stamp asks the kernel whether this process's mounts have changed, at a cost
// that does not grow with their number. The zero value is ready.
type Stamp struct {
	mu      sync.Mutex
	table   *os.File
	changed bool // the kernel tells of a change only once
}

// Renew starts afresh. Call it before reading the table.
func (s *Stamp) Renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.table == nil {
		s.table, _ = openTable(OwnTable)
	}
	s.poll()
	s.changed = false
}

// Changed reports whether anything was mounted, unmounted or remounted since
// Renew. If it cannot tell, and before the first Renew, it says yes.
func (s *Stamp) Changed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = s.changed || s.poll()
	return s.changed
}

func (s *Stamp) poll() bool {
	if s.table == nil {
		return true
	}
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.table.Fd()), Events: unix.POLLPRI}}, 0)
	return n != 0 || err != nil
}

// Close releases the descriptor, until the next Renew.
func (s *Stamp) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.table.Close() // nil is harmless
	s.table = nil
}
