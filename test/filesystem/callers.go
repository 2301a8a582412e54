package filesystem

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// callers records which processes have made requests. A request names a thread,
// whose process is looked up at once, since the thread may end before anyone asks.
type callers struct {
	processes map[uint32]int // by thread
	ops       map[int][]Op   // by process
}

func (c *callers) add(thread uint32, op Op) {
	if c.ops == nil {
		c.processes, c.ops = map[uint32]int{}, map[int][]Op{}
	}
	pid, known := c.processes[thread]
	if !known {
		pid = processOf(thread)
		c.processes[thread] = pid
	}
	if !slices.Contains(c.ops[pid], op) {
		c.ops[pid] = append(c.ops[pid], op)
	}
}

// list returns a copy. It shares the slices, which are only added to.
func (c *callers) list() map[int][]Op { return maps.Clone(c.ops) }

// processOf returns 0 for the kernel's own requests, and for a thread outside this PID namespace.
func processOf(thread uint32) (pid int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, value, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(value, &pid)
	return pid
}
