package clients

import (
	"context"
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

// List returns, sorted, every name that has answered, has a socket or was restored. It touches no socket.
func (c *Cache) List() []Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := make([]Status, 0, len(c.entries))
	for _, e := range c.entries {
		if e.known() {
			list = append(list, Status{Name: e.name, Socket: e.path, Up: e.state == stateUp, Since: e.since})
		}
	}
	slices.SortFunc(list, func(a, b Status) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// Restore lists a name that an earlier process knew, as down until it answers.
// If s.Socket is set, an answer at another path counts as a move. s.Since, if
// set, is when the name ceased to answer. A name that is listed already stays as it is.
func (c *Cache) Restore(s Status) error {
	name, err := c.locator.key(s.Name)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entry(name)
	if e.known() {
		return nil
	}
	e.restored, e.path = true, s.Socket
	if s.Socket != "" {
		e.state = stateRestored
	}
	if !s.Since.IsZero() {
		e.since = s.Since
	}
	c.announce()
	return nil
}

// Forget looks for name once more, and takes it off the list unless it answers.
// A dead socket of that name lists it again at the next scan, so remove those first.
func (c *Cache) Forget(ctx context.Context, name string) (forgotten bool, err error) {
	if name, err = c.locator.key(name); err != nil {
		return false, err
	}
	c.mu.Lock()
	scanned := c.requestScan(c.entry(name))
	c.mu.Unlock()
	select {
	case <-scanned:
	case <-ctx.Done():
		return false, ctx.Err()
	case <-c.life.Done():
		return false, ErrClosed
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entry(name)
	if e.conn != nil {
		return false, nil
	}
	e.state, e.since, e.path, e.restored = stateUnknown, time.Now(), "", false
	c.forgetIfUnknown(e)
	c.announce()
	return true, nil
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
