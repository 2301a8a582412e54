package proc

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// FUSENode is the name by which the kernel and a FUSE daemon know a file.
type FUSENode struct {
	ID         uint64
	Generation uint32
}

// fuseHandleType is FILEID_INO64_GEN: the two halves of the ID, and the generation.
const fuseHandleType = 0x81

// FUSENodeAt returns the node that a link in /proc leads to, and its filesystem. It asks no daemon.
func FUSENodeAt(link string) (node FUSENode, device uint64, ok bool) {
	handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, link, unix.AT_SYMLINK_FOLLOW)
	if err != nil || handle.Type() != fuseHandleType || handle.Size() != 12 {
		return node, 0, false
	}
	var st unix.Statx_t // with an empty mask, FUSE tells the device even to a user whom it refuses
	if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, 0, &st) != nil {
		return node, 0, false
	}
	word := func(i int) uint32 { return binary.NativeEndian.Uint32(handle.Bytes()[4*i:]) }
	return FUSENode{uint64(word(0))<<32 | uint64(word(1)), word(2)}, unix.Mkdev(st.Dev_major, st.Dev_minor), true
}

// Handle returns the node as open_by_handle_at(2) takes it.
func (n FUSENode) Handle() unix.FileHandle {
	order := binary.NativeEndian
	return unix.NewFileHandle(fuseHandleType, order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, uint32(n.ID>>32)), uint32(n.ID)), n.Generation))
}

// Access is the most that a process can do through a reference to a file.
type Access int

// The kinds of access, from the least to the most.
const (
	Names   Access = iota // a working directory, or a descriptor with O_PATH
	Reads                 // also a mapping that is private or read-only
	Appends               // O_APPEND
	Updates               // any other writing, or a lock
)

// FUSEFile is a process's reference to a file of a FUSE filesystem.
type FUSEFile struct {
	FUSENode
	Access Access
	// AppendedTo is the offset of a descriptor that appends, which is where its last write ended.
	AppendedTo uint64
}

// FUSEFiles returns all that a process has on one filesystem. As with References, the caller needs a deadline.
func FUSEFiles(pid int, device uint64) (found []FUSEFile) {
	thread := liveThread(pid)
	add := func(link string, describe func() FUSEFile) {
		if node, on, ok := FUSENodeAt(Path(thread, link)); ok && on == device {
			file := describe()
			file.FUSENode = node
			found = append(found, file)
		}
	}
	fds, _ := numbered(Path(thread, "fd"), -1)
	for _, fd := range fds {
		add("fd/"+strconv.Itoa(fd), func() (file FUSEFile) {
			info := read(thread, "fdinfo/"+strconv.Itoa(fd))
			if file.Access = accessOf(info); file.Access == Appends {
				file.AppendedTo, _ = strconv.ParseUint(field(info, "pos"), 10, 64)
			}
			return file
		})
	}
	for _, link := range []string{"cwd", "root"} {
		add(link, func() FUSEFile { return FUSEFile{Access: Names} })
	}
	text, _ := os.ReadFile(Path(thread, "maps"))
	for m := range mappings(string(text)) {
		if m.device == device {
			add(fmt.Sprintf("map_files/%x-%x", m.start, m.end), func() FUSEFile {
				return FUSEFile{Access: map[bool]Access{false: Reads, true: Updates}[m.sharedWritable]}
			})
		}
	}
	return found
}

// accessOf reads a descriptor's fdinfo, which is empty if that has been closed meanwhile.
func accessOf(info string) Access {
	flags, _ := strconv.ParseUint(field(info, "flags"), 8, 32)
	switch {
	case field(info, "lock") != "":
		return Updates
	case flags&unix.O_PATH != 0:
		return Names
	case flags&unix.O_ACCMODE == unix.O_RDONLY:
		return Reads
	case flags&unix.O_APPEND != 0:
		return Appends
	default:
		return Updates
	}
}

// HasLock reports whether a link in /proc is that of a descriptor with a lock that the kernel keeps.
func HasLock(link string) bool {
	dir, fd, isDescriptor := strings.Cut(link, "/fd/")
	if !isDescriptor {
		return false
	}
	info, _ := os.ReadFile(dir + "/fdinfo/" + fd)
	return field(string(info), "lock") != ""
}
