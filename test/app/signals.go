package app

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// traps notes the signals that the application has been told to survive.
type traps struct {
	mu     sync.Mutex
	caught []syscall.Signal
}

func (t *traps) add(number syscall.Signal) {
	arrivals := make(chan os.Signal, 16)
	signal.Notify(arrivals, number)
	go func() {
		for range arrivals {
			t.mu.Lock()
			t.caught = append(t.caught, number)
			t.mu.Unlock()
		}
	}()
}

func (t *traps) list() []syscall.Signal {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.caught)
}

// Trap has the application note a signal, and do nothing else about it.
func (c *Client) Trap(number syscall.Signal) error {
	_, err := c.Do(Request{Op: OpTrap, Signal: number})
	return err
}

// Trapped returns the signals that it has noted.
func (c *Client) Trapped() ([]syscall.Signal, error) {
	reply, err := c.Do(Request{Op: OpTrapped})
	return reply.Signals, err
}
