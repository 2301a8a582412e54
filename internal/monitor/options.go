package monitor

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/kube"
)

// Options are the flags of "csi-medic run", which docs/configuration.md describes. Errors name the flags.
type Options struct {
	NodeName, Version    string
	KubeletDir, StateDir string
	// Config is the path of the configuration file, if there is one.
	Config       string
	HTTPEndpoint string

	ProviderDirs          []string
	ServeOldSockets       bool
	MovedProviders        []string
	RelayDir              string
	CSIAddress, CSIListen string

	PollOnly                                bool
	PollInterval, ProbeTimeout, ReopenGrace time.Duration

	// Heal holds the drivers whose volumes may be repaired, or "*".
	Heal                                          []string
	HangGrace, StallAfter, CallTimeout, MountWait time.Duration
	Parallel                                      int

	Kubeconfig                      string
	KubeEvents, PodCondition, Evict bool
	EvictInterval                   time.Duration

	NodeCondition      bool
	NodeConditionAfter time.Duration
}

// driverName is the CSI spec's rule.
var driverName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9._-]{0,61}[a-zA-Z0-9])?$`)

func (o Options) validate() error {
	for _, name := range o.Heal {
		if name != "*" && !driverName.MatchString(name) {
			return fmt.Errorf(`--heal: %q is neither a driver's name nor "*"`, name)
		}
	}
	for _, dir := range o.ProviderDirs {
		if file, err := os.Stat(dir); dir == "" || (err == nil && !file.IsDir()) {
			return fmt.Errorf("--provider-dir: %q is not a directory", dir)
		}
	}
	switch {
	case (o.CSIAddress == "") != (o.CSIListen == ""):
		return errors.New("--csi-address and --csi-listen go together: the first is the driver's socket, the second kubelet's")
	case o.KubeletDir == "":
		return errors.New("--kubelet-dir is empty")
	case o.StateDir == "":
		return errors.New("--state-dir is empty")
	case o.Parallel < 1:
		return errors.New("--parallel-repairs must be at least 1")
	case o.NodeCondition && o.CSIAddress != "":
		return errors.New("--node-condition speaks for every driver on the node, and a monitor with --csi-address sees only one")
	case o.Evict && len(o.Heal) == 0:
		return errors.New("--evict applies to the drivers in --heal, and none is named")
	}
	return nil
}

func (o Options) repairs(driver string) bool {
	return slices.Contains(o.Heal, "*") || slices.Contains(o.Heal, driver)
}

// UsesCluster is false for a monitor in front of a driver, unless it is given a kubeconfig.
func (o Options) UsesCluster() bool { return o.CSIAddress == "" || o.Kubeconfig != "" }

// Connect makes no call. It fails with kube.ErrNoCluster if there is no API server to call.
func (o Options) Connect() (*kube.Client, error) {
	if !o.UsesCluster() {
		return nil, kube.ErrNoCluster
	}
	return kube.Connect(o.Kubeconfig, o.NodeName, o.Version)
}

// Features says what these options ask of the API server.
func (o Options) Features() kube.Features {
	// A sidecar sees one driver's volumes, so it cannot speak for all of a pod's.
	whole := o.CSIAddress == ""
	return kube.Features{
		Events: o.KubeEvents, Condition: o.PodCondition && whole, NodeCondition: o.NodeCondition, Repair: len(o.Heal) > 0 && whole, Eviction: o.Evict,
	}
}
