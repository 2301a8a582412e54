// Command kubectl-csi_medic is the kubectl plugin alone, without the monitor, so it builds for macOS too.
package main

import (
	"os"

	"github.com/csi-medic/csi-medic/internal/cli/plugin"
	"github.com/csi-medic/csi-medic/internal/cli/program"
)

// stamped is set by the Makefile, with -ldflags.
var stamped string

func main() { os.Exit(program.Run(plugin.Command(program.Version(stamped)))) }
