// Command csi-medic watches a Kubernetes node's CSI volumes and provider sockets, and repairs them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"
)

// Signals go to the main thread first, so it must never be the one stuck in a mount.
func init() { runtime.LockOSThread() }

// exitStatus ends the program with a status, for a command that has said all there is to say.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	// A reader of the log that goes away must not end a repair half done.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)

	root := &cobra.Command{
		Use:           "csi-medic",
		Short:         "Watch a node's CSI volumes and provider sockets, and repair them",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.CompletionOptions.HiddenDefaultCmd = true
	root.AddCommand(runCommand(), statusCommand(), checkCommand(), doctorCommand(), healCommand(), forgetCommand(), pauseCommand(), resumeCommand(), versionCommand())
	err := root.ExecuteContext(ctx)
	stop()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "csi-medic:", err)
		os.Exit(1)
	}
}
