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
	stamp       mount.Stamp
	watch       *degraded.Watch

	mu        sync.Mutex // guards the rest, and is held for a whole reading
	discovery discovery
	began     time.Time
}

// refresh reads the table unless it is as it was. Callers that wait together share one reading.
func (s *scanner) refresh() error {
	asked := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.began.After(asked) || (!s.outdated.Swap(false) && !s.stamp.Changed()) {
		return nil
	}
	began := time.Now()
	s.wanted.Clear()
	s.stamp.Renew()
	table, err := mount.ReadTable(mount.OwnTable)
	if s.watch.Note(err); err != nil {
		s.stamp.Close() // nothing is known of the table
		return err
	}
	s.began = began
	reading := reading{table: table, stacks: table.Visible()}
	retry := s.discovery.discover(s.inventory, &reading)
	s.retryAtTick.Store(s.inventory.apply(reading) || retry)
	return nil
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
