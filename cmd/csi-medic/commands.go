package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/cli/plugin"
	"github.com/csi-medic/csi-medic/internal/cli/terminal"
)

func terminalOf(cmd *cobra.Command) terminal.Terminal {
	return terminal.Terminal{Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}
}

func statusCommand() *cobra.Command {
	var node nodeFlags
	var output display.Output
	var wholeCluster bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the providers, volumes and recent events of this node's monitors, or what is wrong in the cluster",
		Args:  cobra.NoArgs,
	}
	node.bind(cmd.Flags())
	display.OutputVar(cmd.Flags(), &output, display.Wide)
	cmd.Flags().BoolVar(&wholeCluster, "cluster", false, "ask every node's monitor through the API server; kubectl's flags apply")
	view := plugin.NewView(cmd, version())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case wholeCluster:
			return view.Show(cmd, output)
		case view.Given() != "":
			return fmt.Errorf("--%s needs --cluster", view.Given())
		case output == display.Wide:
			return errors.New("-o wide needs --cluster")
		}
		return display.Harmless(terminalOf(cmd).Status(cmd.Context(), node.stateDir, output))
	}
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
			return display.Harmless(terminalOf(cmd).Heal(cmd.Context(), opts))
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
			return display.Harmless(terminalOf(cmd).SetPause(cmd.Context(), node.stateDir, on))
		},
	}
	node.bind(cmd.Flags())
	return cmd
}
