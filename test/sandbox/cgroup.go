package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const cgroupEnv = "CSI_MEDIC_SANDBOX_CGROUP"

// Cgroup returns the directory of a child of the caller's cgroup, which is
// removed with all below it when the sandbox ends. It returns "" where no
// hierarchy is writable.
func Cgroup() string { return os.Getenv(cgroupEnv) }

func makeCgroup() string {
	// New cgroups need no setting up in these hierarchies.
	for _, parent := range ownCgroups("", "name=systemd", "pids") {
		// Moving a process needs this right in the common ancestor as well.
		if unix.Access(filepath.Join(parent, "cgroup.procs"), unix.W_OK) != nil {
			continue
		}
		if dir, err := os.MkdirTemp(parent, "csi-medic-test-"); err == nil {
			return dir
		}
	}
	return ""
}

// ownCgroups lists this process's directory in the hierarchy of each controller. That of "" is v2.
func ownCgroups(controllers ...string) []string {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	var dirs []string
	for _, controller := range controllers {
		for line := range strings.Lines(string(memberships)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			if len(fields) != 3 || fields[1] != controller {
				continue
			}
			for _, m := range mounts {
				serves := m.FSType == "cgroup2" && controller == "" ||
					slices.Contains(strings.Split(m.VFSOptions, ","), controller)
				if rel, err := filepath.Rel(m.Root, fields[2]); serves && err == nil && filepath.IsLocal(rel) {
					dirs = append(dirs, filepath.Join(m.Mountpoint, rel))
				}
			}
		}
	}
	return dirs
}

func removeCgroup(root string) {
	var dirs []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		if err := unix.Rmdir(dir); err != nil {
			warn(fmt.Errorf("removing cgroup %s: %w", dir, err))
		}
	}
}
