package doctor

import (
	"cmp"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
)

const stateTopic = "state directory"

// examineState asks whether the directory can be used, and then whether it is in memory.
func examineState(dir string) []Result {
	if usable := examineStateDir(dir); usable.Level != OK {
		return plain(usable)
	}
	if inMemory(dir) {
		return plain(well(stateTopic, dir+" is writable and on tmpfs"))
	}
	// In a pod, /run and /dev/shm are the container's own, and the chart's stateDir is a path on the node.
	root := ""
	if proc.SeesNode() {
		root = proc.Path(1, "root")
	}
	return assessDisk(dir, func(path string) bool { return inMemory(root + path) })
}

// assessDisk advises only a place that it has seen to be in memory.
func assessDisk(dir string, inMemoryOnNode func(path string) bool) []Result {
	lack := Finding{Warn, stateTopic, dir + " is not on tmpfs",
		"a proxy keeps recorded secrets in memory only, so volumes that need them cannot be repaired after it restarts; and a pause outlasts a reboot",
		"on the node, mount a tmpfs at that directory (mount -t tmpfs -o mode=700 tmpfs DIR, and a line in /etc/fstab), and restart its monitors"}
	for _, place := range []string{"/run/csi-medic", "/dev/shm/csi-medic"} {
		if inMemoryOnNode(place) {
			lack.Fix = fmt.Sprintf("the node's %s is on tmpfs: give that to every monitor on the node, as --state-dir or as its hostPath", place)
			return fixedBy(Values{StateDir: place}, lack)
		}
	}
	return plain(lack)
}

// nearestExisting is what counts for a directory that the monitor will make.
func nearestExisting(dir string) string {
	for !statefile.Exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}

func inMemory(dir string) bool {
	yes, _ := statefile.InMemory(nearestExisting(dir))
	return yes
}

func examineStateDir(dir string) Finding {
	const topic = stateTopic
	existing := nearestExisting(dir)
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
	return well(topic, dir+" is writable")
}
