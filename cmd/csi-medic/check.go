package main

import (
	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/survey"
	"github.com/csi-medic/csi-medic/watcher"
)

func checkCommand() *cobra.Command {
	var opts survey.Options
	// A mistake in the command line must not read as an unhealthy node.
	misused := func(cmd *cobra.Command, err error) error {
		if err == nil {
			return nil
		}
		return exitStatus(terminalOf(cmd).Check(nil, err))
	}
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Probe this node's volumes once; exit 0 if healthy, 1 if not, 2 if it cannot tell",
		Args:  func(cmd *cobra.Command, args []string) error { return misused(cmd, cobra.NoArgs(cmd, args)) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			return exitStatus(terminalOf(cmd).Check(survey.Probe(cmd.Context(), opts)))
		},
	}
	cmd.SetFlagErrorFunc(misused)
	dirVars(cmd.Flags(), &opts.KubeletDir, &opts.StateDir)
	cmd.Flags().StringVar(&opts.Config, "config", "", "the monitor's configuration file, for each driver's probeFile")
	positiveVar(cmd.Flags(), &opts.ProbeTimeout, "probe-timeout", watcher.DefaultProbeTimeout, "a probe unanswered this long makes the volume unhealthy")
	return cmd
}
