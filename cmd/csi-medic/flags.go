package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/csi-medic/csi-medic/internal/report"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
)

// nodeFlags say where things are on the node. Every command that needs either takes both.
type nodeFlags struct {
	kubeletDir, stateDir string
}

func (f *nodeFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeletDir, "kubelet-dir", "/var/lib/kubelet", "kubelet's directory, spelt as in its --root-dir")
	flags.StringVar(&f.stateDir, "state-dir", "/run/csi-medic", "where recorded requests, repairs under way, locks and the status socket are kept")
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

type runFlags struct {
	nodeFlags
	clusterFlags
	observeFlags

	providerDirs          []string
	relayDir              string
	csiAddress, csiListen string
	heal                  []string
	config                string
	nodeName              string
	subprocess            bool

	pollOnly                           bool
	pollInterval, probeTimeout         time.Duration
	hangGrace, stallAfter, callTimeout time.Duration
	mountWait, reopenGrace             time.Duration
	parallel                           int

	format    report.Format
	verbosity int
}

func (f *runFlags) bind(flags *pflag.FlagSet) {
	f.nodeFlags.bind(flags)
	f.clusterFlags.bind(flags)
	f.observeFlags.bind(flags)
	flags.StringArrayVar(&f.providerDirs, "provider-dir",
		[]string{"/var/run/secrets-store-csi-providers", "/etc/kubernetes/secrets-store-csi-providers"},
		"a directory of provider sockets; repeat it in order of preference")
	flags.StringVar(&f.relayDir, "relay-dir", "", "serve a stable NAME.sock here for each provider")
	flags.StringVar(&f.csiAddress, "csi-address", "", "the driver's socket, as a path or unix:// address; limits the monitor to that driver")
	flags.StringVar(&f.csiListen, "csi-listen", "", "the socket that kubelet is given in place of the driver's")
	flags.StringSliceVar(&f.heal, "heal", nil, `drivers whose volumes may be repaired, or "*"; without it, report only`)
	flags.StringVar(&f.config, "config", "", "a YAML file of settings, reloaded when it changes")
	flags.StringVar(&f.nodeName, "node-name", "", "this node's name (default $NODE_NAME, else the host name)")
	flags.BoolVar(&f.subprocess, "subprocess", false, "exit 0 when standard input closes")
	flags.BoolVar(&f.pollOnly, "poll-only", false, "use no events")
	positiveVar(flags, &f.pollInterval, "poll-interval", watcher.DefaultPollInterval, "the time between full looks")
	positiveVar(flags, &f.probeTimeout, "probe-timeout", watcher.DefaultProbeTimeout, "a probe unanswered this long makes the volume unhealthy")
	positiveVar(flags, &f.hangGrace, "hang-grace", repair.DefaultHangGrace, "how long a hang lasts before any repair")
	positiveVar(flags, &f.stallAfter, "stall-after", repair.DefaultStallAfter, "when a failing repair is announced as stalled")
	positiveVar(flags, &f.callTimeout, "call-timeout", repair.DefaultCallTimeout, "how long a repair waits for one call to the driver")
	positiveVar(flags, &f.mountWait, "mount-wait", repair.DefaultMountWait, "how long a repair waits for a mount when the driver has answered OK without one")
	positiveVar(flags, &f.reopenGrace, "reopen-grace", registry.DefaultReopenGrace, "how long a pod may keep files open on a replaced mount before it needs a restart")
	flags.IntVar(&f.parallel, "parallel-repairs", repair.DefaultParallel, "how many of one driver's volumes are repaired side by side")
	f.format = report.Text
	flags.Var(&f.format, "logging-format", `"text" or "json"`)
	flags.IntVarP(&f.verbosity, "v", "v", 0, "klog's verbosity, for libraries; every event is logged at 0")
}

// driverName is the CSI spec's rule.
var driverName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9._-]{0,61}[a-zA-Z0-9])?$`)

func (f *runFlags) check() error {
	for _, name := range f.heal {
		if name != "*" && !driverName.MatchString(name) {
			return fmt.Errorf(`--heal: %q is neither a driver's name nor "*"`, name)
		}
	}
	for _, dir := range f.providerDirs {
		if file, err := os.Stat(dir); dir == "" || (err == nil && !file.IsDir()) {
			return fmt.Errorf("--provider-dir: %q is not a directory", dir)
		}
	}
	switch {
	case (f.csiAddress == "") != (f.csiListen == ""):
		return errors.New("--csi-address and --csi-listen go together: the first is the driver's socket, the second kubelet's")
	case f.kubeletDir == "":
		return errors.New("--kubelet-dir is empty")
	case f.stateDir == "":
		return errors.New("--state-dir is empty")
	case f.parallel < 1:
		return errors.New("--parallel-repairs must be at least 1")
	}
	return nil
}

func (f *runFlags) heals(driver string) bool {
	return slices.Contains(f.heal, "*") || slices.Contains(f.heal, driver)
}
