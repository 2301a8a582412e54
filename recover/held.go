package recover

import (
	"os"
	"sync"
)

// held keeps the mounts that an attempt has detached, until it ends. That moves
// the wait for a hung server out of the unmount, and keeps the kernel from giving
// their device numbers to new mounts while they are still being compared.
type held struct {
	// hung is true if closing may wait for a server.
	hung bool

	mu       sync.Mutex
	files    []*os.File
	released func([]*os.File)
}

// keep takes a descriptor, or nil.
func (h *held) keep(file *os.File) {
	if file == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released != nil { // by a step that outlasted its deadline
		h.released([]*os.File{file})
		return
	}
	h.files = append(h.files, file)
}

func (h *held) release(ofHung func([]*os.File)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released = closeAside; h.hung {
		h.released = ofHung
	}
	if len(h.files) > 0 {
		h.released(h.files)
	}
}

func closeAside(files []*os.File) {
	go func() {
		for _, file := range files {
			_ = file.Close()
		}
	}()
}
