package clients

import (
	"slices"
	"strings"
	"time"
)

// Status is what is known of one provider or driver.
type Status struct {
	Name string `json:"name"`
	// Socket is where it last answered; if it never has, where its dead socket lies.
	Socket string `json:"socket"`
	// Up says that it answers, and did not fail its last health check.
	Up bool `json:"up"`
	// Since is when it last started or ceased to answer, or else was first seen.
	Since time.Time `json:"since"`
}

// List returns, sorted, every name that has answered or has a socket. It touches no socket.
func (c *Cache) List() []Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := make([]Status, 0, len(c.entries))
	for _, e := range c.entries {
		if e.path != "" {
			list = append(list, Status{Name: e.name, Socket: e.path, Up: e.state == stateUp, Since: e.since})
		}
	}
	slices.SortFunc(list, func(a, b Status) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// Changed returns a channel that is closed when List, or a socket that it
// names, may next have changed. Call it before List, so as to miss nothing.
func (c *Cache) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// announce wakes the callers of Changed. c.mu must be held.
func (c *Cache) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}
