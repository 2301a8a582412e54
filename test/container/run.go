package container

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/control"
)

// program is where the application lies in the container.
const program = "/testbed"

// Run waits for a byte of input, by which its parent has put it in a cgroup.
// Then it sets up or joins the container, and executes the application. It
// returns only an error. The caller must be locked to the main thread.
func Run(spec Spec) error {
	enter := create
	if spec.Join != 0 {
		enter = join
	}
	if err := enter(spec); err != nil {
		return err
	}
	if err := spec.User.become(); err != nil {
		return fmt.Errorf("becoming user %d: %w", spec.User.ID, err)
	}
	spec.pause(BeforeExec)
	return fmt.Errorf("executing the application: %w", unix.Exec(program, []string{program, "app", "-announce"}, nil))
}

func (u User) become() error {
	if u.ID == 0 {
		return nil
	}
	return errors.Join(syscall.Setgroups(u.Groups), syscall.Setgid(u.ID), syscall.Setuid(u.ID))
}

func create(spec Spec) error {
	if err := checkNamespace(); err != nil {
		return err
	}
	awaitByte()
	if err := buildRoot(spec); err != nil {
		return err
	}
	spec.pause(BeforePivot)
	if err := pivot(spec.Root); err != nil {
		return fmt.Errorf("changing the root to %s: %w", spec.Root, err)
	}
	return nil
}

// checkNamespace keeps a run by hand from rearranging the caller's mounts.
func checkNamespace() error {
	own, err := os.Readlink("/proc/self/ns/mnt")
	parent, parentErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if err := errors.Join(err, parentErr); err != nil {
		return fmt.Errorf("comparing mount namespaces: %w", err)
	}
	if own == parent {
		return errors.New("a container must be started in a new mount namespace")
	}
	return nil
}

func (s Spec) pause(step Step) {
	if s.Hold == step {
		control.Ready()
		awaitByte()
	}
}

func awaitByte() { _, _ = os.Stdin.Read(make([]byte, 1)) }

func buildRoot(spec Spec) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the application: %w", err)
	}
	binds := append([]Bind{{Source: self, Path: program}}, spec.Binds...)

	// Clone while this namespace's mounts are still peers of the host's.
	trees := make([]int, len(binds))
	for i, bind := range binds {
		if trees[i], err = bind.clone(self); err != nil {
			return fmt.Errorf("cloning %s: %w", bind.Source, err)
		}
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("stopping propagation to the host: %w", err)
	}
	if err := unix.Mount("rootfs", spec.Root, "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mounting a root on %s: %w", spec.Root, err)
	}
	for i, bind := range binds {
		if err := bind.attach(trees[i], spec.Root); err != nil {
			return fmt.Errorf("binding %s on %s: %w", bind.Source, bind.Path, err)
		}
	}
	return nil
}
