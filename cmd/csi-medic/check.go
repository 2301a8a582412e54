package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/survey"
	"github.com/csi-medic/csi-medic/watcher"
)

func checkCommand() *cobra.Command {
	var node nodeFlags
	var timeout time.Duration
	// A mistake in the command line must not read as an unhealthy node.
	misused := func(cmd *cobra.Command, err error) error {
		if err == nil {
			return nil
		}
		return exitStatus(terminalOf(cmd).Check(nil, err))
	}
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Probe this node's volumes once; exit 0 if healthy, 1 if not, 2 if it cannot look",
		Args:  func(cmd *cobra.Command, args []string) error { return misused(cmd, cobra.NoArgs(cmd, args)) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			return exitStatus(terminalOf(cmd).Check(survey.Probe(cmd.Context(), node.kubeletDir, timeout)))
		},
	}
	cmd.SetFlagErrorFunc(misused)
	node.bind(cmd.Flags())
	positiveVar(cmd.Flags(), &timeout, "probe-timeout", watcher.DefaultProbeTimeout, "a probe unanswered this long makes the volume unhealthy")
	return cmd
}
