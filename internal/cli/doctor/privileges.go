package doctor

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	repair "github.com/csi-medic/csi-medic/recover"
)

const bePrivileged = "run as root; in a pod, set securityContext.privileged: true"

// capabilities is the effective set's first word, which holds all that the monitor needs.
type capabilities uint32

func readCapabilities() capabilities {
	var data [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0]) // a failure reads as none
	return capabilities(data[0].Effective)
}

func (c capabilities) has(capability int) bool { return c&(1<<capability) != 0 }

// assessHold says nothing unless a driver has a hold, and one of the capabilities that only a hold needs is missing.
func (c capabilities) assessHold(policy repair.Policy) []Finding {
	var drivers, missing []string
	for name, driver := range policy.Drivers {
		if driver.Hold > 0 {
			drivers = append(drivers, name)
		}
	}
	for name, capability := range map[string]int{
		"CAP_SETUID": unix.CAP_SETUID, "CAP_SETGID": unix.CAP_SETGID, "CAP_DAC_READ_SEARCH": unix.CAP_DAC_READ_SEARCH, "CAP_LEASE": unix.CAP_LEASE,
	} {
		if !c.has(capability) {
			missing = append(missing, name)
		}
	}
	if drivers == nil || missing == nil {
		return nil
	}
	return []Finding{{Warn, "privileges", "lacks " + strings.Join(set(missing), ", ") + " for the hold of " + strings.Join(set(drivers), ", "),
		"applications may get errors when a FUSE daemon dies, as they do without a hold", bePrivileged}}
}

// assess gives the level forRepair to a lack that leaves reporting whole.
func (c capabilities) assess(forRepair Level) Finding {
	var held, missing, lost []string
	for _, need := range []struct {
		capability int
		name, loss string
	}{
		{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN", "nothing can be repaired"},
		{unix.CAP_SYS_CHROOT, "CAP_SYS_CHROOT", "containers cannot be entered"},
		{unix.CAP_SYS_PTRACE, "CAP_SYS_PTRACE", "other users' containers and FUSE daemons cannot be seen"},
		{unix.CAP_DAC_OVERRIDE, "CAP_DAC_OVERRIDE", "other users' directories cannot be written to, nor read without CAP_DAC_READ_SEARCH"},
	} {
		if c.has(need.capability) {
			held = append(held, need.name)
		} else {
			missing, lost = append(missing, need.name), append(lost, need.loss)
		}
	}
	if missing == nil {
		return well("privileges", "has "+strings.Join(held, ", "))
	}
	level := forRepair
	if !c.has(unix.CAP_SYS_PTRACE) || (!c.has(unix.CAP_DAC_OVERRIDE) && !c.has(unix.CAP_DAC_READ_SEARCH)) {
		level = Fail
	}
	return Finding{level, "privileges", "lacks " + strings.Join(missing, ", "), strings.Join(lost, "; "), bePrivileged}
}

func assessHostPIDs(seesNode bool) Finding {
	if seesNode {
		return well("host PIDs", "the node's processes are visible")
	}
	return Finding{Fail, "host PIDs", "only this container's processes are visible",
		"running containers are not repaired, and a hung mount is not replaced since its writers cannot be seen", "set hostPID: true on the pod"}
}

type selinux struct {
	enforcing bool
	// label is this process's, such as "system_u:system_r:spc_t:s0".
	label string
}

func readSELinux() selinux {
	return selinux{enforcing: readSetting("/sys/fs/selinux/enforce") == "1", label: readSetting("/proc/self/attr/current")}
}

func (s selinux) assess() Finding {
	parts := strings.Split(s.label, ":")
	switch {
	case !s.enforcing:
		return well("SELinux", "not enforcing")
	case len(parts) > 2 && slices.Contains([]string{"spc_t", "super_t", "unconfined_t", "unconfined_service_t"}, parts[2]):
		return well("SELinux", "enforcing, and this process has the type "+parts[2])
	default:
		return Finding{Warn, "SELinux", "enforcing, and this process is confined as " + s.label,
			"the policy may refuse mounts, drivers' sockets and entry into containers",
			"set securityContext.seLinuxOptions.type to spc_t, or to super_t on Bottlerocket"}
	}
}

// readSetting returns a file of the kernel's, or "" if there is none.
func readSetting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.Trim(string(text), "\x00\n")
}
