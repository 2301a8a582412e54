package doctor

import (
	"cmp"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
)

func examineStateDir(dir string) Finding {
	const topic = "state directory"
	// The monitor makes the directory, so what counts is the nearest that exists.
	existing := dir
	for !statefile.Exists(existing) && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
	}
	var fs unix.Statfs_t
	if err := cmp.Or(unix.Access(existing+"/.", unix.W_OK), unix.Statfs(existing, &fs)); err != nil {
		return Finding{Fail, topic, fmt.Sprintf("%s cannot be written to: %v", dir, err), "the monitor does not start",
			"run as root, and in a pod mount the host's /run/csi-medic there"}
	}
	if (fs.Blocks > 0 && fs.Bavail == 0) || (fs.Files > 0 && fs.Ffree == 0) {
		return Finding{Fail, topic, dir + " is full", "faults are reported, but a repair cannot be journalled", "free space on its filesystem"}
	}
	if (pause.Switch{StateDir: dir}).On() {
		return Finding{Warn, topic, "the emergency stop is on in " + dir, "nothing is repaired", `run "csi-medic resume"`}
	}
	if inMemory, _ := statefile.InMemory(existing); !inMemory {
		return Finding{Warn, topic, dir + " is not on tmpfs",
			"recorded secrets stay in memory, so volumes that need them cannot be repaired after the monitor restarts", "give a --state-dir under /run"}
	}
	return well(topic, dir+" is writable and on tmpfs")
}
