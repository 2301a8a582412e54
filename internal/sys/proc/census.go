package proc

import (
	"fmt"
	"time"
)

// settleTime is how long a new process is watched for what it may yet become.
const settleTime = 5 * time.Second

// Census follows processes as they come and go, so that each sweep reads only
// the new ones. The zero value is ready; it is not for concurrent use.
type Census struct {
	members map[int]member
	sweep   int
}

type member struct {
	first, visited time.Time
	settled        bool
	sweep          int
}

// Sweep calls visit for each new process, and again in later sweeps until visit
// says that it has settled or it is no longer young. It returns the processes
// that have ended since the last sweep.
func (c *Census) Sweep(visit func(pid int) (settled bool)) (ended []int, err error) {
	pids, err := listPIDs()
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	if c.members == nil {
		c.members = make(map[int]member, len(pids))
	}
	c.sweep++
	now := time.Now()
	for _, pid := range pids {
		m, known := c.members[pid]
		if !known {
			m.first = now
		}
		// Less often as it ages, or a hundred repairs would each read a hundred new daemons.
		if age := now.Sub(m.first); !m.settled && now.Sub(m.visited) >= age/4 {
			m.settled, m.visited = visit(pid) || age > settleTime, now
		}
		m.sweep = c.sweep
		c.members[pid] = m
	}
	for pid, m := range c.members {
		if m.sweep != c.sweep {
			delete(c.members, pid)
			ended = append(ended, pid)
		}
	}
	return ended, nil
}

// Forget makes the next sweep treat pid as new, or else tell of its end.
func (c *Census) Forget(pid int) {
	if _, known := c.members[pid]; known {
		c.members[pid] = member{first: time.Now()}
	}
}
