package device

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// The search for heirs has up to so many rounds of a millisecond, and makes a request in one of every so many.
const heirRounds, roundsPerRequest = 200, 16

// Heirs returns the descriptors in other processes that cannot be shown to belong to another connection than c.
// It needs no answer from a daemon. request must make one on c, and not wait for it.
//
// Where the kernel names connections it returns none, since Named has told.
func (f *Finder) Heirs(c *Connection, request func()) ([]proc.FUSEHandle, error) {
	if f.Kernel.Names {
		return nil, nil
	}
	all, _ := f.search()
	w, err := watchWakeups(all)
	if err != nil {
		return nil, err
	}
	defer w.close()
	left := slices.Clone(w.handles)
	if err := w.addOurs(c); err != nil {
		return nil, err
	}
	// Descriptors of one connection are woken together, though a round may end between the two.
	before, during := w.woken(), w.woken()
	for round := 0; round < heirRounds && len(left) > 0; round++ {
		if round%roundsPerRequest == 0 {
			request()
		}
		time.Sleep(time.Millisecond)
		after := w.woken()
		without := func(woken, other proc.FUSEHandle) bool {
			return during[woken] && !before[other] && !during[other] && !after[other]
		}
		left = slices.DeleteFunc(left, func(h proc.FUSEHandle) bool { return without(ours, h) || without(h, ours) })
		before, during = during, after
	}
	return left, nil
}
