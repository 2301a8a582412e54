package registry

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
)

// scanner keeps the inventory's records up to date with the host's mount table.
type scanner struct {
	inventory *inventory
	// wanted asks for a paced refresh.
	wanted pace.Signal
	// outdated is true if the table must be read even if the kernel counts no change.
	outdated atomic.Bool
	// retryAtTick is true if that is so at each poll.
	retryAtTick atomic.Bool
	// cost is how long the last reading took, in nanoseconds.
	cost  atomic.Int64
	stamp mount.Stamp
	watch *degraded.Watch
	// putOff is when refreshPaced began to leave the reading to a repair, and putOffAt the last generation by then.
	putOff   time.Time
	putOffAt int

	mu        sync.Mutex // guards the rest, and is held for a whole reading
	table     mount.Index
	discovery discovery
	began     time.Time
}

// refresh reads the table unless it is as it was. Callers that wait together share one reading.
func (s *scanner) refresh() error { return s.refreshSince(time.Now()) }

// refreshSince is refresh for a caller who has waited since asked.
func (s *scanner) refreshSince(asked time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.began.After(asked) || (!s.outdated.Swap(false) && !s.stamp.Changed()) {
		return nil
	}
	began := time.Now()
	s.wanted.Clear()
	s.stamp.Renew()
	changed, err := s.table.Read(mount.OwnTable)
	if s.watch.Note(err); err != nil {
		s.stamp.Close() // nothing is known of the table
		return err
	}
	s.began = began
	s.cost.Store(int64(time.Since(began)))
	reading := reading{table: &s.table, changed: changed}
	retry := s.discovery.discover(s.inventory, &reading)
	s.retryAtTick.Store(s.inventory.apply(reading) || retry)
	return nil
}

// repairTime is about the longest that a quick driver's repair takes.
const repairTime = 250 * time.Millisecond

// refreshPaced follows a hint. During a repair it holds back for a moment: the changes are likely
// to be the repair's own, which ends with a reading. Only one goroutine may call it.
func (s *scanner) refreshPaced(repairing bool) {
	if generation := s.inventory.generation(); s.putOff.IsZero() || generation != s.putOffAt {
		s.putOff, s.putOffAt = time.Now(), generation
	}
	if repairing && time.Since(s.putOff) < repairTime+min(5*time.Duration(s.cost.Load()), time.Second) {
		s.wanted.Send()
		return
	}
	s.putOff = time.Time{}
	_ = s.refresh() // a failure is reported there
}

// refreshAtTick also reads a table in which something can change unnoticed.
func (s *scanner) refreshAtTick() error {
	if s.retryAtTick.Load() {
		s.outdated.Store(true)
	}
	return s.refresh()
}

// podsChanged looks for volumes of these pods that no change of the table would show.
func (s *scanner) podsChanged(uids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.discovery.examinePods(s.inventory, uids) {
		s.outdated.Store(true)
		s.wanted.Send()
	}
}
