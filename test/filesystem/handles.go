package filesystem

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// handles is what the daemon keeps of open files, beside what the library does.
type handles struct {
	mu sync.Mutex
	// lost has those with a write that was not stored, and shared those of the habit OneHandle, by node.
	lost   map[uint64]bool
	shared map[uint64]*sharedHandle
}

type sharedHandle struct {
	number uint64
	users  int
}

func newHandles() *handles {
	return &handles{lost: map[uint64]bool{}, shared: map[uint64]*sharedHandle{}}
}

func (h *handles) lose(number uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lost[number] = true
}

func (h *handles) takeLoss(number uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer delete(h.lost, number)
	return h.lost[number]
}

// share calls open, which sets number, only for a node's first user.
func (h *handles) share(node uint64, number *uint64, open func() fuse.Status) fuse.Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shared[node] == nil {
		if status := open(); !status.Ok() {
			return status
		}
		h.shared[node] = &sharedHandle{number: *number}
	}
	h.shared[node].users++
	*number = h.shared[node].number
	return fuse.OK
}

// release reports whether the handle has no other user.
func (h *handles) release(node uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.shared[node]; s != nil && s.users > 1 {
		s.users--
		return false
	}
	delete(h.shared, node)
	return true
}
