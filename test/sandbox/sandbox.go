package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"go.uber.org/goleak"
)

// InPlaceEnv is set to 1 to make no namespaces and clean nothing up. It is for
// throwaway machines whose tests must see processes that they did not start.
const InPlaceEnv = "CSI_MEDIC_TEST_IN_PLACE"

// stage says which of the sandbox's processes this is. The outermost has none.
type stage string

const (
	stageEnv          = "CSI_MEDIC_SANDBOX"
	stageInit   stage = "init"
	stageInside stage = "inside"
)

// exitNoSandbox is init's status when it was refused a mount and ran nothing.
const exitNoSandbox = 121

// Main runs the tests in a sandbox, checks for leaked goroutines and exits.
// Where no sandbox can be made the tests still run, and Need stops those that mount.
func Main(m *testing.M, options ...goleak.Option) {
	Run(func() int {
		if code := m.Run(); code != 0 {
			return code
		}
		if err := goleak.Find(options...); err != nil {
			warn(err)
			return 1
		}
		return 0
	})
}

// Run calls main in a sandbox and exits with its result. It executes the
// program again, so call it before anything that has an effect.
func Run(main func() int) {
	switch {
	case stage(os.Getenv(stageEnv)) == stageInit && os.Getpid() == 1:
		os.Exit(runInit())
	case !Active():
		code, err := launch()
		if err != nil {
			warn(err)
		} else if code != exitNoSandbox {
			os.Exit(code)
		}
	}
	os.Exit(main())
}

// Active reports whether this process may mount.
func Active() bool {
	return stage(os.Getenv(stageEnv)) == stageInside || os.Getenv(InPlaceEnv) == "1"
}

// launch runs init in new namespaces and returns its status.
func launch() (int, error) {
	runtime.LockOSThread() // Pdeathsig comes when the starting thread ends.
	defer runtime.UnlockOSThread()

	cmd, err := self(stageInit)
	if err != nil {
		return 0, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGTERM,
	}
	if uid := os.Geteuid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	signals := stopSignals()
	defer close(signals)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("making namespaces: %w", err)
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig)
		}
	}()
	_ = cmd.Wait() // The status says it all.
	return exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
}

// self prepares another run of this program.
func self(next stage) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program: %w", err)
	}
	cmd := exec.Command(program, os.Args[1:]...)
	cmd.Env = append(os.Environ(), stageEnv+"="+string(next))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd, nil
}

func stopSignals() chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP)
	return signals
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func warn(err error) { fmt.Fprintln(os.Stderr, "sandbox:", err) }
