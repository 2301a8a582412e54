package main

import (
	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/program"
)

// stamped is set by the Makefile, with -ldflags.
var stamped string

func version() string { return program.Version(stamped) }

func versionCommand() *cobra.Command { return program.VersionCommand(version()) }
