package proc

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of a process's start time, on every architecture that Kubernetes runs on.
const tick = 10 * time.Millisecond

func sinceBoot() time.Duration {
	var boot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &boot) // this clock is always there
	return time.Duration(boot.Nano())
}

// ageOf returns how long ago a process started, or 0 if that cannot be read.
func ageOf(pid int) time.Duration {
	started, ok := statField(read(pid, "stat"), 22)
	if !ok {
		return 0
	}
	return max(sinceBoot()-time.Duration(started)*tick, 0)
}

// StartedBefore may count a process that started up to a tick later. It is false for one that has ended.
func StartedBefore(pid int, t time.Time) bool {
	age := ageOf(pid)
	return age > 0 && age > time.Since(t)
}

// FindStartedFor returns a live process that was started at or after the given time, and
// whose arguments or environment name the path. It returns 0 if there is none.
//
// Parentage would not find it: a mount helper forks and leaves, or is started through systemd.
func FindStartedFor(path string, since time.Time) int {
	earliest := sinceBoot() - time.Since(since) - tick
	pids, _ := listPIDs()
	for _, pid := range pids {
		if started, ok := statField(read(pid, "stat"), 22); !ok || time.Duration(started)*tick < earliest || pid == os.Getpid() {
			continue
		}
		for _, name := range []string{"cmdline", "environ"} {
			if text, _ := os.ReadFile(Path(pid, name)); strings.Contains(string(text), path) {
				return pid
			}
		}
	}
	return 0
}
