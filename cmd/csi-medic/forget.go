package main

import (
	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/display"
)

func forgetCommand() *cobra.Command {
	var node nodeFlags
	cmd := &cobra.Command{
		Use:   "forget PROVIDER",
		Short: "Forget a Secrets Store provider that is retired, or the old sockets of one that answers",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return display.Harmless(terminalOf(cmd).Forget(cmd.Context(), node.stateDir, args[0]))
		},
	}
	node.bind(cmd.Flags())
	return cmd
}
