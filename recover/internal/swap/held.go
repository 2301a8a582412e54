package swap

import (
	"os"
	"sync"
)

// Held keeps the mounts that an attempt has detached, until it ends. That moves
// the wait for a hung server out of the unmount, and keeps the kernel from giving
// their device numbers to new mounts while they are still being compared.
type Held struct {
	// Release closes descriptors without waiting.
	Release func([]*os.File)

	mu     sync.Mutex
	files  []*os.File
	closed bool
}

// Keep takes a descriptor, or nil.
func (h *Held) Keep(file *os.File) {
	if file == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed { // by a step that outlasted its deadline
		h.Release([]*os.File{file})
		return
	}
	h.files = append(h.files, file)
}

// Close lets go of all.
func (h *Held) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed = true; len(h.files) > 0 {
		h.Release(h.files)
	}
	h.files = nil
}
