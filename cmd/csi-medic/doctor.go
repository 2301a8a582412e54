package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/cli/doctor"
	"github.com/csi-medic/csi-medic/internal/cli/terminal"
)

func doctorCommand() *cobra.Command {
	var run runFlags
	var secretNamespaces []string
	var output terminal.Output
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this node allows the monitor to do, and how to fix what is missing",
		Long:  `Say what this node allows a monitor with these flags to do. Every flag of "run" is accepted; those that matter are listed.`,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts := doctor.Options{KubeletDir: run.KubeletDir, StateDir: run.StateDir, Config: run.Config, Features: run.Features()}
			opts.Repairs, opts.Features.SecretNamespaces = len(run.Heal) > 0, secretNamespaces
			if run.UsesCluster() {
				opts.Connect = run.Connect
			}
			fit, err := terminalOf(cmd).Doctor(doctor.Examine(cmd.Context(), opts), output)
			if err == nil && !fit {
				return exitStatus(1)
			}
			return err
		},
	}
	run.bind(cmd.Flags())
	listed := []string{"kubelet-dir", "state-dir", "config", "kubeconfig", "csi-address", "heal", "evict", "kube-events", "pod-condition"}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(listed, f.Name) })
	cmd.Flags().StringSliceVar(&secretNamespaces, "secret-namespace", nil, "with --heal: namespaces whose Secrets a repair must be able to read")
	display.OutputVar(cmd.Flags(), &output)
	return cmd
}
