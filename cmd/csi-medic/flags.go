package main

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/csi-medic/csi-medic/internal/kube/nodecondition"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/monitor"
	"github.com/csi-medic/csi-medic/internal/report"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
)

// nodeFlags say where things are on the node. Every command that needs either takes both.
type nodeFlags struct {
	kubeletDir, stateDir string
}

func (f *nodeFlags) bind(flags *pflag.FlagSet) { dirVars(flags, &f.kubeletDir, &f.stateDir) }

func dirVars(flags *pflag.FlagSet, kubeletDir, stateDir *string) {
	flags.StringVar(kubeletDir, "kubelet-dir", "/var/lib/kubelet", "kubelet's directory, spelt as in its --root-dir")
	flags.StringVar(stateDir, "state-dir", "/run/csi-medic", "where recorded requests, repairs under way, locks and the status socket are kept")
}

// positive is a duration flag that refuses zero and less.
type positive time.Duration

func (p *positive) String() string { return time.Duration(*p).String() }
func (*positive) Type() string     { return "duration" }

func (p *positive) Set(value string) error {
	d, err := time.ParseDuration(value)
	if err == nil && d <= 0 {
		return errors.New("it must be positive")
	}
	*p = positive(d)
	return err
}

func positiveVar(flags *pflag.FlagSet, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	flags.Var((*positive)(p), name, usage)
}

// runFlags are the monitor's options, and those of its process.
type runFlags struct {
	monitor.Options
	subprocess bool
	format     report.Format
	verbosity  int
}

func (f *runFlags) bind(flags *pflag.FlagSet) {
	f.Version = version()
	dirVars(flags, &f.KubeletDir, &f.StateDir)
	flags.StringArrayVar(&f.ProviderDirs, "provider-dir",
		[]string{"/var/run/secrets-store-csi-providers", "/etc/kubernetes/secrets-store-csi-providers"},
		"a directory of provider sockets; repeat it in order of preference")
	flags.BoolVar(&f.ServeOldSockets, "serve-old-sockets", false, "answer at each path that a provider has left, and relay the calls to it")
	flags.StringSliceVar(&f.MovedProviders, "moved-providers", nil, "providers to serve in the other directories even with no sign that they were there")
	flags.StringVar(&f.RelayDir, "relay-dir", "", "serve a stable NAME.sock here for each provider")
	flags.StringVar(&f.CSIAddress, "csi-address", "", "the driver's socket, as a path or unix:// address; limits the monitor to that driver")
	flags.StringVar(&f.CSIListen, "csi-listen", "", "the socket that kubelet is given in place of the driver's")
	flags.StringVar(&f.Config, "config", "", "a YAML file of settings, reloaded when it changes")
	flags.StringVar(&f.NodeName, "node-name", "", "this node's name (default $NODE_NAME, else the host name)")
	flags.BoolVar(&f.subprocess, "subprocess", false, "exit 0 when standard input closes")

	flags.BoolVar(&f.PollOnly, "poll-only", false, "notice changes only by polling, without the kernel's notifications")
	positiveVar(flags, &f.PollInterval, "poll-interval", watcher.DefaultPollInterval, "the time between polls, and between providers' health checks (at most 2m for those)")
	positiveVar(flags, &f.ProbeTimeout, "probe-timeout", watcher.DefaultProbeTimeout, "a probe unanswered this long makes the volume unhealthy")
	positiveVar(flags, &f.ReopenGrace, "reopen-grace", registry.DefaultReopenGrace, "how long a pod may keep files open on a replaced mount before it needs a restart")

	flags.StringSliceVar(&f.Heal, "heal", nil, `drivers whose volumes may be repaired, or "*"; without it, report only`)
	positiveVar(flags, &f.HangGrace, "hang-grace", repair.DefaultHangGrace, "how long a hang lasts before any repair")
	positiveVar(flags, &f.StallAfter, "stall-after", repair.DefaultStallAfter, "when a failing repair is announced as stalled")
	positiveVar(flags, &f.CallTimeout, "call-timeout", repair.DefaultCallTimeout, "how long a repair waits for one call to the driver")
	positiveVar(flags, &f.MountWait, "mount-wait", repair.DefaultMountWait, "how long a repair waits for a mount when the driver has answered OK without one")
	flags.IntVar(&f.Parallel, "parallel-repairs", repair.DefaultParallel, "how many of one driver's volumes are repaired side by side")

	flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "how to reach the API server (default: the pod's service account, unless --csi-address is given)")
	flags.BoolVar(&f.KubeEvents, "kube-events", true, "post Kubernetes Events on pods and claims")
	flags.BoolVar(&f.PodCondition, "pod-condition", true, "keep the pod condition "+string(pods.ConditionType)+"; never with --csi-address")
	flags.BoolVar(&f.NodeCondition, "node-condition", false, "keep the Node condition "+string(nodecondition.Type))
	positiveVar(flags, &f.NodeConditionAfter, "node-condition-after", time.Minute, "how long a driver or a server must fail as a whole before the Node condition says so")
	flags.BoolVar(&f.Evict, "evict", false, "as the last resort, evict a controller's pod that needs a restart, or whose volume cannot be repaired")
	positiveVar(flags, &f.EvictInterval, "evict-interval", 5*time.Minute, "the least time between two evictions on this node")

	flags.StringVar(&f.HTTPEndpoint, "http-endpoint", "", `serve /metrics, /status, /healthz and /readyz at this address, such as ":9810"`)
	f.format = report.Text
	flags.Var(&f.format, "logging-format", `"text" or "json"`)
	flags.IntVarP(&f.verbosity, "v", "v", 0, "klog's verbosity, for libraries; every event is logged at 0")
}
