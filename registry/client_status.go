package registry

import (
	"slices"
	"strings"
	"time"
)

// ClientStatus is what is known of one provider or driver.
type ClientStatus struct {
	Name string `json:"name"`
	// Socket is where it last answered; if it never has, where its dead socket lies.
	Socket string `json:"socket"`
	// Up says that it answers, and did not fail its last health check.
	Up bool `json:"up"`
	// Since is when it last started or ceased to answer, or else was first seen.
	Since time.Time `json:"since"`
}

// List returns, sorted, every name that has answered or has a socket. It touches no socket.
func (c *Clients) List() []ClientStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := make([]ClientStatus, 0, len(c.entries))
	for _, e := range c.entries {
		if e.path != "" {
			list = append(list, ClientStatus{Name: e.name, Socket: e.path, Up: e.state == clientUp, Since: e.since})
		}
	}
	slices.SortFunc(list, func(a, b ClientStatus) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// Changed returns a channel that is closed when List, or a socket that it
// names, may next have changed. Call it before List, so as to miss nothing.
func (c *Clients) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// announce wakes the callers of Changed. c.mu must be held.
func (c *Clients) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}
