package proc

import (
	"fmt"
	"math"
	"time"
)

const (
	// settleTime is how long a new process is watched for what it may yet become.
	settleTime = 5 * time.Second
	// wholeEvery bounds how long Glance goes without a Sweep.
	wholeEvery = time.Minute
)

// Census follows processes as they come and go, so that each sweep reads only
// the new ones. The zero value is ready; it is not for concurrent use.
type Census struct {
	members map[int]*member
	listing int
	// swept is when all were last listed, and newest the last PID that the kernel had given out by then.
	swept  time.Time
	newest int
}

type member struct {
	first, visited time.Time
	settled        bool
	// listing is the last in which it was seen.
	listing int
}

// Sweep calls visit for each new process, and again in later sweeps until visit
// says that it has settled or it is no longer young. It returns the processes
// that have ended since the last sweep.
func (c *Census) Sweep(visit func(pid int) (settled bool)) (ended []int, err error) {
	now, newest := time.Now(), lastPID()
	pids, err := listPIDs()
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	if c.members == nil {
		c.members = make(map[int]*member, len(pids))
		for _, pid := range pids {
			if age := ageOf(pid); age > settleTime { // so that one visit will do
				c.members[pid] = &member{first: now.Add(-age)}
			}
		}
	}
	c.swept, c.newest = now, newest
	return c.update(pids, 0, math.MaxInt, visit), nil
}

// Glance is Sweep at a cost that does not grow with the number of older processes. The kernel gives
// PIDs out in turn, so it lists only those given out since the last Sweep. It does not see an older
// process end, and misses a new one if the PIDs have gone all the way round: it is for following a hint.
func (c *Census) Glance(visit func(pid int) (settled bool)) (ended []int, err error) {
	newest := lastPID()
	if c.newest == 0 || newest < c.newest || time.Since(c.swept) > wholeEvery {
		return c.Sweep(visit)
	}
	pids, err := listPIDsBetween(c.newest, newest)
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	return c.update(pids, c.newest, newest, visit), nil
}

// update takes a listing that is whole from one PID to another.
func (c *Census) update(pids []int, from, to int, visit func(pid int) bool) (ended []int) {
	c.listing++
	now := time.Now()
	for _, pid := range pids {
		if c.members[pid] == nil {
			c.members[pid] = &member{first: now}
		}
		c.members[pid].listing = c.listing
	}
	for pid, m := range c.members {
		if m.listing != c.listing && from <= pid && pid <= to {
			delete(c.members, pid)
			ended = append(ended, pid)
			continue
		}
		// Less often as it ages, or a hundred repairs would each read a hundred new daemons.
		if age := now.Sub(m.first); !m.settled && now.Sub(m.visited) >= age/4 {
			m.settled, m.visited = visit(pid) || age > settleTime, now
		}
	}
	return ended
}

// Forget makes the next sweep treat pid as new, or else tell of its end.
func (c *Census) Forget(pid int) {
	if _, known := c.members[pid]; known {
		c.members[pid] = &member{first: time.Now()}
	}
}
