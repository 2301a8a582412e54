package filesystem

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/control"
)

// Daemon is a handle on a running daemon.
type Daemon struct {
	Config
	PID int
}

// Start runs a daemon from the testbed program and returns once it has
// mounted or is held. The daemon dies with the caller. The channel closes when it has ended.
func Start(testbed string, c Config) (Daemon, <-chan struct{}, error) {
	cmd := exec.Command(testbed, c.args()...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if c.OwnPIDs {
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID
	}
	if err := control.Start(cmd); err != nil {
		return Daemon{}, nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // Being killed is its job.
	}()
	return Daemon{Config: c, PID: cmd.Process.Pid}, ended, nil
}

// Set replaces the daemon's faults.
func (d Daemon) Set(faults Faults) error { return control.Send(d.Socket, "Set", faults) }

// Resume lets a daemon that is held go on, and does not wait for its mount.
func (d Daemon) Resume() error { return control.Send(d.Socket, "Resume", control.None{}) }

// Stats returns the daemon's counters.
func (d Daemon) Stats() (Stats, error) {
	return control.Call[Stats](d.Socket, "Stats", control.None{})
}

// Kill sends SIGKILL and returns once the daemon has ended.
func (d Daemon) Kill() error {
	if err := unix.Kill(d.PID, unix.SIGKILL); err != nil {
		return fmt.Errorf("killing the daemon of %s: %w", d.Path, err)
	}
	d.Await()
	return nil
}

// Await returns once the daemon has ended, and so its mounts are dead.
func (d Daemon) Await() {
	pidfd, err := unix.PidfdOpen(d.PID, 0)
	if err != nil {
		return // It has been reaped already.
	}
	defer func() { _ = unix.Close(pidfd) }()
	for ended := 0; ended < 1; {
		ended, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
	}
}
