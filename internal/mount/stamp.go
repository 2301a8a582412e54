package mount

import (
	"os"

	"golang.org/x/sys/unix"
)

// Stamp asks the kernel whether this process's mounts have changed, at a cost
// that does not grow with their number. The zero value is ready.
type Stamp struct {
	table *os.File
}

// Changed reports whether anything was mounted, unmounted or remounted since
// the last call. In doubt, and the first time, it says yes.
func (s *Stamp) Changed() bool {
	if s.table == nil {
		s.table, _ = openTable(OwnTable)
		return true
	}
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.table.Fd()), Events: unix.POLLPRI}}, 0)
	return n != 0 || err != nil
}

// Close releases the descriptor.
func (s *Stamp) Close() { _ = s.table.Close() }
