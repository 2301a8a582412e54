package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// ChartMemory is the memory limit that the chart gives the monitor.
const ChartMemory = 256 << 20

// MemoryCap is a cgroup whose processes the kernel kills when together they
// need more than a limit, as it does a container's. It is a child of the
// caller's cgroup, and is removed when the sandbox ends.
//
//	limit := sandbox.CapMemory(t, sandbox.ChartMemory)
//	n.Wrapper = limit.Wrapper()
type MemoryCap struct {
	t     T
	dir   string
	files memoryFiles
}

// memoryFiles names the controller's files, which differ between cgroup v1 and v2.
type memoryFiles struct{ limit, swap, peak, events string }

var (
	memoryV1 = memoryFiles{"memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"}
	memoryV2 = memoryFiles{"memory.max", "memory.swap.max", "memory.peak", "memory.events"}
)

// CapMemory makes a cap of so many bytes, with no swap. It stops a test that may not make one.
func CapMemory(t T, bytes int64) *MemoryCap {
	t.Helper()
	Need(t)
	parent, files, err := ownMemoryCgroup()
	c := &MemoryCap{t: t, files: files}
	if err == nil {
		c.dir, err = os.MkdirTemp(parent, memoryPrefix(os.TempDir()))
	}
	if err != nil {
		Missing(t, fmt.Sprintf("a memory cgroup beneath its own (%v)", err))
	}
	swap := int64(0)
	if files == memoryV1 {
		swap = bytes // There it is the limit of memory and swap together.
	}
	if err := c.set(files.limit, bytes); err != nil {
		t.Fatalf("%v", err)
	}
	// The file is missing where the kernel does not count swap.
	if err := c.set(files.swap, swap); err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%v", err)
	}
	return c
}

// Wrapper returns the words to put before a command, so that it and its children run under the cap.
func (c *MemoryCap) Wrapper() []string {
	return []string{"/bin/sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(c.dir, "cgroup.procs")}
}

// Peak returns the most bytes that were charged at one time. That includes kernel
// memory and files written to a tmpfs. With cgroup v2 it needs Linux 5.19.
func (c *MemoryCap) Peak() int64 {
	c.t.Helper()
	return c.number(c.read(c.files.peak))
}

// Kills counts the processes that the kernel has killed for want of memory.
func (c *MemoryCap) Kills() int {
	c.t.Helper()
	_, rest, _ := strings.Cut(c.read(c.files.events), "\noom_kill ")
	count, _, _ := strings.Cut(rest, "\n")
	return int(c.number(count))
}

func (c *MemoryCap) set(name string, value int64) error {
	file, err := os.OpenFile(filepath.Join(c.dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(file, value)
	return errors.Join(err, file.Close())
}

func (c *MemoryCap) read(name string) string {
	c.t.Helper()
	text, err := os.ReadFile(filepath.Join(c.dir, name))
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	return string(text)
}

func (c *MemoryCap) number(text string) int64 {
	c.t.Helper()
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		c.t.Fatalf("reading a counter of %s: %v", c.dir, err)
	}
	return n
}

// ownMemoryCgroup finds this process's cgroup, if its children get the memory controller.
func ownMemoryCgroup() (string, memoryFiles, error) {
	if dirs := ownCgroups("memory"); len(dirs) > 0 {
		return dirs[0], memoryV1, nil
	}
	for _, dir := range ownCgroups("") {
		enabled, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if slices.Contains(strings.Fields(string(enabled)), "memory") {
			return dir, memoryV2, nil
		}
	}
	return "", memoryFiles{}, errors.New(`with cgroup v2 that takes the root cgroup, with "memory" in its cgroup.subtree_control`)
}

// memoryPrefix begins the names of the caps of the sandbox that has this temporary directory.
func memoryPrefix(tmp string) string { return "csi-medic-cap-" + filepath.Base(tmp) + "-" }

func removeMemoryCaps(tmp string) {
	if parent, _, err := ownMemoryCgroup(); err == nil {
		caps, _ := filepath.Glob(filepath.Join(parent, memoryPrefix(tmp)+"*"))
		for _, dir := range caps {
			removeCgroup(dir)
		}
	}
}
