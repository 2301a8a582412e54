package main

import (
	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/doctor"
	"github.com/csi-medic/csi-medic/internal/terminal"
)

func doctorCommand() *cobra.Command {
	var node nodeFlags
	var opts doctor.Options
	var output terminal.Output
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this node allows the monitor to do, and how to mend each lack",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.KubeletDir, opts.StateDir = node.kubeletDir, node.stateDir
			fit, err := terminalOf(cmd).Doctor(doctor.Examine(cmd.Context(), opts), output)
			if err == nil && !fit {
				return exitStatus(1)
			}
			return err
		},
	}
	node.bind(cmd.Flags())
	cmd.Flags().StringVar(&opts.Config, "config", "", "the monitor's configuration file, to be checked against this node's volumes")
	outputFlag(cmd, &output)
	return cmd
}
