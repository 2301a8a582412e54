package registry

import "context"

// access says who may change a volume's mounts: kubelet, with any number of
// calls as it would without us, or else one repair.
type access struct {
	calls int
	lease *Lease
	// freed is closed and dropped whenever a call, a lease or a touch ends.
	freed chan struct{}
}

func (a *access) free() {
	if a.freed != nil {
		close(a.freed)
		a.freed = nil
	}
}

// await returns once ready is true. It is called with mu held, and lets go of it while waiting.
func (inv *inventory) await(ctx context.Context, vol *tracked, ready func() bool) error {
	for !ready() {
		if vol.freed == nil {
			vol.freed = make(chan struct{})
		}
		freed := vol.freed
		inv.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-freed:
		}
		inv.mu.Lock()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// touch takes the right to look at the path's mount for a moment. It fails while kubelet has a
// call for the path, which a look could make fail. A call that merely waits for a lease does not count.
func (inv *inventory) touch(r *record) (done func(), ok bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if r.calls > 0 && r.tracked.calls > 0 {
		return nil, false
	}
	r.touches++
	return func() {
		inv.mu.Lock()
		defer inv.mu.Unlock()
		r.touches--
		r.tracked.free()
	}, true
}
