// Command csi-medic watches a Kubernetes node's CSI volumes and provider sockets, and repairs them.
package main

import (
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/cli/plugin"
	"github.com/csi-medic/csi-medic/internal/cli/program"
)

// Signals go to the main thread first, so it must never be the one stuck in a mount.
func init() { runtime.LockOSThread() }

type exitStatus = display.ExitStatus

// stamped is set by the Makefile, with -ldflags.
var stamped string

func version() string { return program.Version(stamped) }

func main() {
	if filepath.Base(os.Args[0]) == plugin.Name {
		os.Exit(program.Run(plugin.Command(version())))
	}
	// A reader of the log that goes away must not end a repair half done.
	signal.Ignore(syscall.SIGPIPE)
	root := &cobra.Command{Use: "csi-medic", Short: "Watch a node's CSI volumes and provider sockets, and repair them"}
	root.AddCommand(runCommand(), statusCommand(), checkCommand(), doctorCommand(), healCommand(), forgetCommand(), pauseCommand(), resumeCommand(),
		program.VersionCommand(version()))
	os.Exit(program.Run(root))
}
