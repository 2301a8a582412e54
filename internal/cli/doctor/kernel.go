package doctor

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// kernel is what the system calls themselves say, since distributions backport them.
type kernel struct {
	release                 string
	openat2, beneath, pidfd bool
	// mayMount is false if the question about beneath was refused.
	mayMount bool
}

func readKernel(c capabilities) kernel {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad pointer
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return kernel{
		release: unix.ByteSliceToString(name.Release[:]), mayMount: c.has(unix.CAP_SYS_ADMIN),
		openat2: mount.CanOpenBeneath(), beneath: mount.CanAttachBeneath(), pidfd: err == nil,
	}
}

func (k kernel) assess(forRepair Level) (findings []Finding) {
	lack := func(level Level, found, consequence, fix string) {
		findings = append(findings, Finding{level, "kernel", "Linux " + k.release + " " + found, consequence, fix})
	}
	if !k.openat2 {
		lack(forRepair, "has no openat2",
			"the host is repaired, but running containers and subPaths keep the dead mount and get PodRestartNeeded; hold and probeFile do not work",
			"use Linux 5.6 or later, or restart those pods")
	}
	if !k.beneath && !k.mayMount {
		lack(Warn, "cannot be asked about MOVE_MOUNT_BENEATH without CAP_SYS_ADMIN", "it is not known whether a container's mount is replaced without a gap",
			"run this again with the monitor's privileges")
	} else if !k.beneath {
		lack(Warn, "has no MOVE_MOUNT_BENEATH", "a container's path has no mount for a moment while its mount is replaced", "use Linux 6.5 or later")
	}
	if !k.pidfd {
		lack(Warn, "has no pidfd_open", "a FUSE daemon's exit may be noticed only at the next poll", "use Linux 5.3 or later, or a shorter --poll-interval")
	}
	if findings == nil {
		return []Finding{well("kernel", "Linux "+k.release+" has openat2, MOVE_MOUNT_BENEATH and pidfd_open")}
	}
	return findings
}
