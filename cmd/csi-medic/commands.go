package main

import (
	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/terminal"
)

func terminalOf(cmd *cobra.Command) terminal.Terminal {
	return terminal.Terminal{Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}
}

func outputFlag(cmd *cobra.Command, output *terminal.Output) {
	*output = terminal.Table
	cmd.Flags().VarP(output, "output", "o", `"table" or "json"`)
}

func statusCommand() *cobra.Command {
	var node nodeFlags
	var output terminal.Output
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the providers, volumes and recent events of this node's monitors",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return terminal.Harmless(terminalOf(cmd).Status(cmd.Context(), node.stateDir, output))
		},
	}
	node.bind(cmd.Flags())
	outputFlag(cmd, &output)
	return cmd
}

func healCommand() *cobra.Command {
	var node nodeFlags
	var opts terminal.HealOptions
	cmd := &cobra.Command{
		Use:   "heal VOLUME",
		Short: "Repair a volume now, whatever --heal says, under every other rule",
		Long:  "Have a running monitor make one attempt at a volume. VOLUME is its handle, or the name of its PersistentVolume.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.StateDir, opts.Volume = node.stateDir, args[0]
			return terminal.Harmless(terminalOf(cmd).Heal(cmd.Context(), opts))
		},
	}
	node.bind(cmd.Flags())
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "show the steps, and take none")
	cmd.Flags().StringVar(&opts.Driver, "driver", "", "the volume's driver, if several have one of that name")
	return cmd
}

func pauseCommand() *cobra.Command {
	return switchCommand("pause", "Stop every repair and eviction on this node; reporting goes on", true)
}

func resumeCommand() *cobra.Command {
	return switchCommand("resume", "Let repairs go on after a pause", false)
}

func switchCommand(name, short string, on bool) *cobra.Command {
	var node nodeFlags
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return terminal.Harmless(terminalOf(cmd).SetPause(cmd.Context(), node.stateDir, on))
		},
	}
	node.bind(cmd.Flags())
	return cmd
}
