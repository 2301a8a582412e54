package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/csi-medic/csi-medic/internal/monitor"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/internal/sys/resident"
)

// economize sets the runtime's defaults for a program that mostly waits. The environment overrides them.
func economize() {
	// A little CPU during a burst is traded for memory, which every node pays for all day.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	// On a very large node that is not enough to stay within the chart's limit, which the state files count against too.
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(160 << 20)
	}
	// Work passes from one goroutine to the next, and waking another core for each costs more
	// than it saves. System calls, which is where repairs wait, still run side by side.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	resident.UnmapAfterStart()
}

func runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the monitor",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			economize()
			hostname, _ := os.Hostname()
			flags.NodeName = cmp.Or(flags.NodeName, os.Getenv("NODE_NAME"), hostname)
			stderr := report.NewOutput(os.Stderr)
			defer stderr.Flush()
			log := report.NewLog(stderr, flags.format, flags.verbosity, flags.NodeName)

			ctx, stop := context.WithCancel(cmd.Context())
			defer stop()
			if flags.subprocess {
				// The parent holds the pipe's other end, which the kernel closes however it dies.
				go func() {
					_, _ = io.Copy(io.Discard, os.Stdin)
					stop()
				}()
			}
			err := monitor.Run(ctx, flags.Options, log, stderr)
			switch {
			case err == nil:
				return nil
			case flags.format == report.JSON:
				klog.ErrorS(err, "Monitor cannot run")
			default:
				_, _ = fmt.Fprintln(stderr, "csi-medic:", err)
			}
			return exitStatus(1)
		},
	}
	flags.bind(cmd.Flags())
	return cmd
}
