// Package program is what csi-medic and its kubectl plugin share as programs: their version, and how they end.
package program

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/display"
)

// Run runs the command that the arguments name, until it ends or is told to. It returns the exit status.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	root.SilenceUsage, root.SilenceErrors, root.CompletionOptions.HiddenDefaultCmd = true, true, true
	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[display.ExitStatus](err); ok {
		return int(status)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "csi-medic:", err)
		return 1
	}
	return 0
}

// Version takes what the Makefile has stamped, and falls back on what "go install" records.
func Version(stamped string) string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "v0.1.0-dev" // built without version control
}

// VersionCommand prints the version.
func VersionCommand(version string) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "csi-medic %s %s %s/%s\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
