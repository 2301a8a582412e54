package plugin

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/csi-medic/csi-medic/internal/cli/cluster"
	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/cli/program"
)

// Name is the file name under which kubectl finds "kubectl csi-medic".
const Name = "kubectl-csi_medic"

const names = "\n\nNAME is pvc/NAME, pod/NAME or node/NAME, or a name that only one of them has. It needs the right to exec in the monitor's pod."

// Command returns the plugin's root.
func Command(version string) *cobra.Command {
	root := &cobra.Command{
		Use:         Name,
		Short:       "See and repair a cluster's CSI volumes, through its csi-medic monitors",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl csi-medic"},
	}
	root.AddCommand(
		statusCommand(version), healCommand(version), doctorCommand(version),
		switchCommand(version, "pause", "Stop every repair and eviction on the nodes of a claim, a pod or a node"),
		switchCommand(version, "resume", "Let repairs go on after a pause"),
		program.VersionCommand(version))
	return root
}

func statusCommand(version string) *cobra.Command {
	const short = "Show what is wrong in the cluster or, with a name, all that its nodes' monitors know"
	cmd := &cobra.Command{Use: "status [NAME]", Short: short, Long: short + "." + names, Args: cobra.MaximumNArgs(1)}
	var output display.Output
	display.OutputVar(cmd.Flags(), &output, display.Wide)
	cmd.Flags().Bool("cluster", true, "as in csi-medic; it changes nothing here")
	cmd.Flag("cluster").Hidden = true
	view := NewView(cmd, version)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return view.Show(cmd, output)
		}
		if view.watch || view.scope.NodeSelector != "" || view.allNamespaces || output == display.Wide {
			return errors.New("--watch, --selector, --all-namespaces and -o wide are for the whole cluster, and take no name")
		}
		return view.run(cmd, func(ctx context.Context, c cluster.Commands) error {
			return c.Run(ctx, args[0], "status", "--output="+string(output))
		})
	}
	return cmd
}

// onNodes returns a command that takes a name.
func onNodes(version, use, short string, run func(ctx context.Context, c cluster.Commands, args []string) error) *cobra.Command {
	a := &access{version: version}
	cmd := &cobra.Command{
		Use: use, Short: short, Long: short + "." + names, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.run(cmd, func(ctx context.Context, c cluster.Commands) error { return run(ctx, c, args) })
		},
	}
	a.bind(cmd.Flags())
	return cmd
}

func healCommand(version string) *cobra.Command {
	var dryRun bool
	cmd := onNodes(version, "heal NAME", "Repair a claim's, a pod's or a node's volumes now",
		func(ctx context.Context, c cluster.Commands, args []string) error {
			return c.Heal(ctx, args[0], dryRun)
		})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the steps, and take none")
	return cmd
}

func switchCommand(version, name, short string) *cobra.Command {
	return onNodes(version, name+" NAME", short,
		func(ctx context.Context, c cluster.Commands, args []string) error { return c.Run(ctx, args[0], name) })
}

func doctorCommand(version string) *cobra.Command {
	var output display.Output
	var heal []string
	cmd := onNodes(version, "doctor NAME", "Say whether repairs would work on the nodes of a claim, a pod or a node",
		func(ctx context.Context, c cluster.Commands, args []string) error {
			flags := []string{"--output=" + string(output)}
			for _, driver := range heal {
				flags = append(flags, "--heal="+driver)
			}
			return c.Run(ctx, args[0], "doctor", flags...)
		})
	display.OutputVar(cmd.Flags(), &output, display.Values)
	cmd.Flags().StringSliceVar(&heal, "heal", nil, "ask about these drivers, in place of those that the monitor repairs")
	return cmd
}
