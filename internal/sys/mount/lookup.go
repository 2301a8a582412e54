package mount

import (
	"bytes"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// statmount is the kernel's struct of that name. Its strings are offsets into text.
type statmount struct {
	_, superOptions    uint32
	mask               uint64
	major, minor       uint32
	_                  uint64
	superFlags, fsType uint32
	_, parent          uint64
	oldID, oldParent   uint32
	attr, propagation  uint64
	_                  [3]uint64
	root, point        uint32
	_                  uint64
	fsSubtype, source  uint32
	_                  [384]byte
	text               [4096]byte
}

// The parts of a statmount. The kernel leaves out a string that is empty.
const (
	wantBasics  = 0x1 | 0x2 | 0x8 | 0x10 | 0x20 // the filesystem, the mount, its root, its path, the type
	wantOptions = 0x80
	wantSubtype = 0x100
	wantSource  = 0x200 // the last to come, in Linux 6.13
)

// Lookup returns the table's line for the top mount at path, at a cost that does
// not grow with the table. It reports false if only the whole table can tell.
func Lookup(path string) (Stack, bool) {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, localOnly|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID_UNIQUE, &st)
	if err != nil || st.Mask&unix.STATX_MNT_ID_UNIQUE == 0 || st.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return Stack{}, false
	}
	var m statmount
	if err := m.read(st.Mnt_id, wantBasics|wantOptions|wantSubtype|wantSource); err != nil || m.mask&wantSource == 0 {
		return Stack{}, false
	}
	stack := Stack{Entry: m.entry(), Layers: 1}
	for {
		if err := m.read(m.parent, wantBasics); err != nil {
			return Stack{}, false
		}
		if m.at(m.point) != stack.Path || m.oldID == m.oldParent {
			return stack, true
		}
		stack.Layers++
	}
}

func (m *statmount) read(id, want uint64) error {
	request := struct {
		size, _  uint32
		id, want uint64
	}{size: 24, id: id, want: want}
	_, _, errno := unix.Syscall6(unix.SYS_STATMOUNT, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(m)), unsafe.Sizeof(*m), 0, 0, 0)
	if errno != 0 {
		return os.NewSyscallError("statmount", errno)
	}
	return nil
}

func (m *statmount) at(offset uint32) string {
	text, _, _ := bytes.Cut(m.text[offset:], []byte{0})
	return string(text)
}

// entry spells everything as mountinfo does.
func (m *statmount) entry() Entry {
	e := Entry{
		ID: int(m.oldID), Parent: int(m.oldParent), Device: unix.Mkdev(m.major, m.minor),
		Root: m.at(m.root), Path: m.at(m.point), Type: m.at(m.fsType), Source: m.at(m.source),
		Shared: m.propagation&unix.MS_SHARED != 0, Slave: m.propagation&unix.MS_SLAVE != 0,
		Options: "rw", SuperOptions: "rw",
	}
	if m.attr&unix.MOUNT_ATTR_RDONLY != 0 {
		e.Options = "ro"
	}
	atime := m.attr & unix.MOUNT_ATTR__ATIME
	for _, option := range []struct {
		name string
		set  bool
	}{
		{"nosuid", m.attr&unix.MOUNT_ATTR_NOSUID != 0}, {"nodev", m.attr&unix.MOUNT_ATTR_NODEV != 0},
		{"noexec", m.attr&unix.MOUNT_ATTR_NOEXEC != 0}, {"noatime", atime == unix.MOUNT_ATTR_NOATIME},
		{"nodiratime", m.attr&unix.MOUNT_ATTR_NODIRATIME != 0}, {"relatime", atime == unix.MOUNT_ATTR_RELATIME},
		{"nosymfollow", m.attr&unix.MOUNT_ATTR_NOSYMFOLLOW != 0}, {"idmapped", m.attr&unix.MOUNT_ATTR_IDMAP != 0},
	} {
		if option.set {
			e.Options += "," + option.name
		}
	}
	if m.superFlags&unix.MS_RDONLY != 0 {
		e.SuperOptions = "ro"
	}
	if m.mask&wantOptions != 0 {
		e.SuperOptions += "," + m.at(m.superOptions)
	}
	if m.mask&wantSubtype != 0 {
		e.Type += "." + m.at(m.fsSubtype)
	}
	return e
}
