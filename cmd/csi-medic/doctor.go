package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/cli/doctor"
)

func doctorCommand() *cobra.Command {
	var run runFlags
	var secretNamespaces []string
	var output display.Output
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say whether repairs would work on this node, and how to fix what is missing",
		Long: `Say what this node allows the monitor to do, and for each driver whether a repair would work. It takes the flags of the
monitor that runs here. Every flag of "run" is accepted, and overrides the monitor's; those that matter are listed.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			monitors := doctor.FindMonitors(cmd.Context(), run.StateDir, run.CSIAddress)
			if own := monitors.Own; own != nil {
				if err := adoptFlags(cmd.Flags(), own); err != nil {
					return display.Harmless(fmt.Errorf("reading the flags of the monitor, process %d: %w", own.PID, err))
				}
				run.NodeName = cmp.Or(run.NodeName, own.Node)
			}
			hostname, _ := os.Hostname()
			run.NodeName = cmp.Or(run.NodeName, os.Getenv("NODE_NAME"), hostname)
			opts := doctor.Options{
				KubeletDir: run.KubeletDir, StateDir: run.StateDir, Config: run.Config, Heal: run.Heal, CSIAddress: run.CSIAddress,
				Features: run.Features(), Monitors: monitors,
			}
			opts.Features.SecretNamespaces = secretNamespaces
			if run.UsesCluster() {
				opts.Connect = run.Connect
			}
			results := doctor.Examine(cmd.Context(), opts)
			err := terminalOf(cmd).Doctor(results, output)
			if err == nil && !doctor.Fit(results) {
				return exitStatus(1)
			}
			return err
		},
	}
	run.bind(cmd.Flags())
	listed := []string{"kubelet-dir", "state-dir", "config", "kubeconfig", "csi-address", "heal", "evict", "kube-events", "pod-condition", "node-condition"}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(listed, f.Name) })
	cmd.Flags().StringSliceVar(&secretNamespaces, "secret-namespace", nil, "with --heal: namespaces in which a repair must be able to read every Secret")
	display.OutputVar(cmd.Flags(), &output, display.Values)
	return cmd
}

// adoptFlags sets those of a monitor's flags that the command line has not. The state directory is where the monitor was found.
func adoptFlags(flags *pflag.FlagSet, monitor *doctor.Monitor) error {
	given := map[string]bool{"state-dir": true}
	flags.Visit(func(f *pflag.Flag) { given[f.Name] = true })
	flags.ParseErrorsAllowlist.UnknownFlags = true // the monitor may be of another release
	return flags.ParseAll(monitor.Args, func(f *pflag.Flag, value string) error {
		if given[f.Name] {
			return nil
		}
		isPath := slices.Contains([]string{"kubelet-dir", "config", "kubeconfig", "csi-address"}, f.Name)
		if isPath && value != "" && !filepath.IsAbs(value) && !strings.HasPrefix(value, "unix:") {
			value = filepath.Join(monitor.Dir, value)
		}
		return flags.Set(f.Name, value)
	})
}
