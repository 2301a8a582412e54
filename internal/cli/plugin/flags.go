package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // the one auth-provider that kubectl still has
	"k8s.io/client-go/tools/clientcmd"

	"github.com/csi-medic/csi-medic/internal/cli/cluster"
	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/kube/remote"
)

// access is kubectl's flags, and those that say where the monitors are.
type access struct {
	version    string
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	where      remote.Where
}

func (a *access) bind(flags *pflag.FlagSet) {
	flags.StringVar(&a.kubeconfig, clientcmd.RecommendedConfigPathFlag, "", "the kubeconfig file, in place of $KUBECONFIG or ~/.kube/config")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ContextOverrideFlags.ClusterName.LongName = "kube-cluster" // --cluster asks for the cluster's view
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(&a.overrides, flags, names)
	flags.StringVar(&a.where.Namespace, "monitor-namespace", "", "the monitors' namespace (default: kube-system, or else the only one that has any)")
	flags.StringVar(&a.where.Selector, "monitor-selector", remote.DefaultSelector, "the labels of the monitors' pods")
}

// run connects, and makes the command's error fit to print.
func (a *access) run(cmd *cobra.Command, command func(context.Context, cluster.Commands) error) (err error) {
	defer func() { err = display.Harmless(err) }()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = a.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &a.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured; give --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.UserAgent = Name + "/" + a.version
	commands := cluster.Commands{Screen: display.Screen{Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}}
	if commands.Namespace, _, err = loader.Namespace(); err != nil {
		return fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if commands.Client, err = remote.Connect(config, a.where); err != nil {
		return err
	}
	return command(cmd.Context(), commands)
}

// View is the flags of the cluster's view.
type View struct {
	access
	scope                cluster.Scope
	allNamespaces, watch bool
	interval             time.Duration
	flags                *pflag.FlagSet
}

// NewView adds the view's flags to a command.
func NewView(cmd *cobra.Command, version string) *View {
	v := &View{access: access{version: version}, flags: pflag.NewFlagSet("", pflag.ContinueOnError)}
	v.bind(v.flags)
	v.flags.BoolVarP(&v.allNamespaces, "all-namespaces", "A", false, "show every namespace, as is done without --namespace")
	v.flags.StringVarP(&v.scope.NodeSelector, "selector", "l", "", "ask only the nodes with these labels")
	v.flags.DurationVar(&v.scope.NodeTimeout, "node-timeout", 5*time.Second, "how long a node has to answer")
	v.flags.BoolVarP(&v.watch, "watch", "w", false, "show the view again whenever it changes")
	v.flags.DurationVar(&v.interval, "watch-interval", 5*time.Second, "the pause between two rounds of --watch")
	cmd.Flags().AddFlagSet(v.flags)
	return v
}

// Given returns the name of one of the view's flags that is on the command line, if any is.
func (v *View) Given() (name string) {
	v.flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			name = f.Name
		}
	})
	return name
}

// Show shows the view.
func (v *View) Show(cmd *cobra.Command, output display.Output) error {
	if v.scope.NodeTimeout <= 0 || v.interval <= 0 {
		return errors.New("--node-timeout and --watch-interval must be positive")
	}
	if !v.allNamespaces {
		v.scope.Namespace = v.overrides.Context.Namespace
	}
	return v.run(cmd, func(ctx context.Context, c cluster.Commands) error {
		if v.watch {
			return c.Watch(ctx, v.scope, output, v.interval)
		}
		return c.Status(ctx, v.scope, output)
	})
}
