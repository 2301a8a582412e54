package proc

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// Use is how a process refers to a file.
type Use string

// The uses, in the words of a message.
const (
	Descriptor Use = "open file"
	Mapping    Use = "mapping"
	WorkingDir Use = "working directory"
	RootDir    Use = "root directory"
)

// Reference is a process's hold on a file of some mount.
type Reference struct {
	PID     int
	Use     Use
	MountID int
	// Path starts at the mount's own root if the mount has been detached.
	Path string
	// Link is the one in /proc that leads to the file.
	Link string
}

// Lasts reports false if the process is known to have let go of the mount since.
func (r Reference) Lasts() bool {
	id, err := mount.IDOfLink(r.Link)
	return id == r.MountID || (err != nil && !os.IsNotExist(err))
}

// References returns what a process has on some mounts, which are given by ID with
// their devices. It asks no server. But reading the mappings waits while the process is
// stuck in a fault on a hung mount, so the caller needs a deadline. With an error, there may be more.
func References(pid int, mounts map[int]uint64) (found []Reference, failure error) {
	thread := liveThread(pid)
	note := func(err error) {
		if !os.IsNotExist(err) && !errors.Is(err, unix.ESRCH) { // closed or ended meanwhile
			failure = cmp.Or(failure, err)
		}
	}
	add := func(use Use, id int, link string) {
		if _, wanted := mounts[id]; wanted {
			path, _ := os.Readlink(Path(thread, link))
			found = append(found, Reference{pid, use, id, strings.TrimSuffix(path, " (deleted)"), Path(thread, link)})
		}
	}
	fds, err := numbered(Path(thread, "fd"), -1)
	note(err)
	for _, fd := range fds {
		info, err := os.ReadFile(Path(thread, "fdinfo/"+strconv.Itoa(fd)))
		note(err)
		id, _ := strconv.Atoi(field(string(info), "mnt_id"))
		add(Descriptor, id, "fd/"+strconv.Itoa(fd))
	}
	for _, dir := range []struct {
		use  Use
		link string
	}{{WorkingDir, "cwd"}, {RootDir, "root"}} {
		id, err := mountOfLink(Path(thread, dir.link), mounts)
		note(err)
		add(dir.use, id, dir.link)
	}

	text, err := os.ReadFile(Path(thread, "maps"))
	note(err)
	for m := range mappings(string(text)) {
		id, suspect := lowestOn(mounts, m.device)
		if !suspect {
			continue
		}
		// A fresh NFS mount has the device of the stale one. Only map_files tells them
		// apart, and following its links takes CAP_SYS_ADMIN.
		link := Path(thread, fmt.Sprintf("map_files/%x-%x", m.start, m.end))
		if exact, err := mount.IDOfLink(link); err == nil {
			id = exact
		} else if os.IsNotExist(err) {
			continue
		}
		path := strings.TrimSuffix(m.path, " (deleted)")
		if _, wanted := mounts[id]; wanted && !slices.ContainsFunc(found, func(r Reference) bool { return r.Use == Mapping && r.MountID == id && r.Path == path }) {
			found = append(found, Reference{pid, Mapping, id, path, link})
		}
	}
	return found, failure
}

// Exiting reports whether a process has ended or is about to. The kernel takes its program away
// before its descriptors, and those before its mount namespace.
func Exiting(pid int) bool {
	_, err := os.Readlink(Path(liveThread(pid), "exe"))
	return os.IsNotExist(err) || errors.Is(err, unix.ESRCH)
}

// mountOfLink takes a directory that NFS refuses as stale to be on one of the mounts. It is as dead in any case.
func mountOfLink(link string, mounts map[int]uint64) (int, error) {
	id, err := mount.IDOfLink(link)
	if errors.Is(err, unix.ESTALE) {
		return slices.Min(slices.Collect(maps.Keys(mounts))), nil
	}
	return id, err
}

func lowestOn(mounts map[int]uint64, device uint64) (lowest int, found bool) {
	for id, each := range mounts {
		if each == device && (!found || id < lowest) {
			lowest, found = id, true
		}
	}
	return lowest, found
}

type mapping struct {
	start, end     uint64
	sharedWritable bool
	device         uint64
	path           string
}

// mappings reads lines such as "7f00-7f01 rw-s 00000000 00:2f 12 /data/file", and leaves out those with no file.
func mappings(text string) iter.Seq[mapping] {
	return func(yield func(mapping) bool) {
		for line := range strings.Lines(text) {
			fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
			if len(fields) < 5 || fields[3] == "00:00" {
				continue
			}
			m := mapping{sharedWritable: strings.Contains(fields[1], "w") && strings.HasSuffix(fields[1], "s")}
			var major, minor uint32
			if _, err := fmt.Sscanf(fields[0]+" "+fields[3], "%x-%x %x:%x", &m.start, &m.end, &major, &minor); err != nil {
				continue
			}
			if m.device = unix.Mkdev(major, minor); len(fields) == 6 {
				m.path = strings.TrimLeft(fields[5], " ")
			}
			if !yield(m) {
				return
			}
		}
	}
}
