package proc

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// User is who a process is to a filesystem.
type User struct {
	UID, GID uint32
	// Groups has the primary group too.
	Groups []uint32
	// Privileged is true if file modes do not bind it.
	Privileged bool
	// Capabilities is the effective set.
	Capabilities uint64
}

// UserOf reports false if the process has ended.
func UserOf(pid int) (User, bool) {
	status := read(pid, "status")
	numbers := func(name string) (ids []uint32) {
		for word := range strings.FieldsSeq(field(status, name)) {
			id, _ := strconv.ParseUint(word, 10, 32)
			ids = append(ids, uint32(id))
		}
		return ids
	}
	// Each is real, effective, saved, and that for files.
	uids, gids := numbers("Uid"), numbers("Gid")
	if len(uids) != 4 || len(gids) != 4 {
		return User{}, false
	}
	capabilities, _ := strconv.ParseUint(field(status, "CapEff"), 16, 64)
	return User{
		UID: uids[3], GID: gids[3], Groups: append(numbers("Groups"), gids[3]),
		Privileged: capabilities&(1<<unix.CAP_DAC_OVERRIDE) != 0, Capabilities: capabilities,
	}, true
}
