package caller

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// fileCapabilities are those that bear on access to files. No other is passed on.
const fileCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID

// Identity is who a thread is to a filesystem.
type Identity struct {
	UID, GID uint32
	Groups   []uint32
	// Capabilities is the first word of the effective set.
	Capabilities uint32
	// Mark, if not 0, is the group that FUSE requests name, and that modes are checked against.
	Mark uint32
}

// Process returns the identity of a process with these credentials.
func Process(uid, gid uint32, groups []uint32, capabilities uint64) Identity {
	return Identity{UID: uid, GID: gid, Groups: groups, Capabilities: uint32(capabilities & fileCapabilities)}
}

// Privileged returns an identity with all of this process's capabilities.
func Privileged(uid, gid uint32) Identity {
	return Identity{UID: uid, GID: gid, Capabilities: 1<<32 - 1}
}

// Equal reports whether both may do the same.
func (id Identity) Equal(other Identity) bool {
	return id.UID == other.UID && id.GID == other.GID && id.Capabilities == other.Capabilities && slices.Equal(id.Groups, other.Groups)
}

// Least returns what some identities of one user and group have in common.
func Least(among []Identity) Identity {
	least := among[0]
	for _, id := range among[1:] {
		least.Capabilities &= id.Capabilities
		least.Groups = slices.DeleteFunc(slices.Clone(least.Groups), func(g uint32) bool { return !slices.Contains(id.Groups, g) })
	}
	return least
}

// Do runs call with this identity, on the calling goroutine. Calls do not nest.
//
// The real and saved IDs are set too, since a FUSE mount without allow_other checks them all.
func (id Identity) Do(call func() error) error {
	runtime.LockOSThread()
	own := Privileged(uint32(os.Geteuid()), uint32(os.Getegid()))
	err := id.assume()
	if err == nil {
		err = call()
	}
	if own.assume() == nil { // or else the thread ends with the goroutine
		runtime.UnlockOSThread()
	}
	return err
}

// Label is a cheaper Do for a call on an open file, where no rights are checked. It sets only the user and group that FUSE requests name.
func (id Identity) Label(call func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	gid, _ := unix.SetfsgidRetGid(int(id.GID)) // neither reports a failure
	uid, _ := unix.SetfsuidRetUid(int(id.UID))
	err := call()
	_, _ = unix.Setfsuid(uid), unix.Setfsgid(gid)
	return err
}

// assume uses raw calls, since the wrappers would change every thread.
func (id Identity) assume() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	// With this the permitted set outlasts the change of user, and the thread can change back.
	if err := cmp.Or(unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0), unix.Capget(&header, &sets[0])); err != nil {
		return os.NewSyscallError("capget", err)
	}
	enable := func(first, second uint32) error {
		sets[0].Effective, sets[1].Effective = first&sets[0].Permitted, second&sets[1].Permitted
		return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
	}
	if err := enable(1<<32-1, 1<<32-1); err != nil {
		return err
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(id.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(id.Groups))), 0); errno != 0 {
		return os.NewSyscallError("setgroups", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, uintptr(id.GID), uintptr(id.GID), uintptr(id.GID)); errno != 0 {
		return os.NewSyscallError("setresgid", errno)
	}
	if id.Mark != 0 {
		_ = unix.Setfsgid(int(id.Mark)) // it reports no failure
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(id.UID), uintptr(id.UID), uintptr(id.UID)); errno != 0 {
		return os.NewSyscallError("setresuid", errno)
	}
	return enable(id.Capabilities, 0)
}
