package doctor

import (
	"context"
	"slices"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// Level says how much a finding matters.
type Level string

// The levels.
const (
	OK   Level = "ok"
	Warn Level = "warn" // the monitor does its job, less well
	Fail Level = "FAIL" // a part of its job cannot be done
)

// Finding is one thing that was examined. A lack has a consequence and a fix.
type Finding struct {
	Level       Level  `json:"level"`
	Topic       string `json:"topic"`
	Found       string `json:"found"`
	Consequence string `json:"consequence,omitempty"`
	Fix         string `json:"fix,omitempty"`
}

func well(topic, found string) Finding { return Finding{Level: OK, Topic: topic, Found: found} }

// Options are the settings that the monitor has, or will have.
type Options struct {
	KubeletDir, StateDir string
	// Config is the path of the configuration file, if there is one.
	Config string
	// Heal is empty for a monitor that only reports, which can do without what only a repair needs.
	Heal       []string
	CSIAddress string
	// Connect returns the way to the API server, of which Features will be asked.
	// It is nil for a monitor that uses none, which has a CSIAddress.
	Connect  func() (*kube.Client, error)
	Features kube.Features
	Monitors Monitors
}

// forRepair is the level of a lack that leaves reporting whole.
func (o Options) forRepair() Level {
	if len(o.Heal) > 0 {
		return Fail
	}
	return Warn
}

// healValue adds the drivers that were asked about to those that the monitor repairs already.
func (o Options) healValue() []string {
	if own := o.Monitors.Own; own != nil {
		return set(slices.Concat(own.Heals, o.Heal))
	}
	return set(o.Heal)
}

func (o Options) leftToSidecar(driver string) bool {
	return o.CSIAddress == "" && o.Monitors.sidecarRepairs(driver)
}

// Examine checks the node as this process sees it, and then each driver that has a volume there.
func Examine(ctx context.Context, opts Options) []Result {
	privileges, repairing := readCapabilities(), Values{Heal: opts.healValue()}
	kubelet, volumes := examineKubelet(ctx, opts)
	configuration, policy := examineConfig(opts.Config, volumes, kubelet[0].Level == OK)
	results := slices.Concat(
		plain(opts.Monitors.assess()),
		plain(readKernel(privileges).assess(opts.forRepair())...),
		fixedBy(repairing, privileges.assess(opts.forRepair())),
		plain(privileges.assessHold(policy)...),
		plain(assessHostPIDs(proc.SeesNode())),
		fixedBy(Values{SELinux: labelValues{"spc_t"}}, readSELinux().assess()),
		plain(readInotify().assess()),
		examineState(opts.StateDir),
		kubelet, configuration,
		plain(examineHolds(ctx, opts.StateDir)...),
		examineAPI(ctx, opts),
	)
	paused := policy.Paused || pause.Switch{StateDir: opts.StateDir}.On()
	nodeIsFit := Fit(results) && !paused && !slices.ContainsFunc(kubelet, func(r Result) bool { return r.Level != OK })
	drivers := byDriver(volumes, policy)
	results = slices.Concat(results, plain(assessUnused(opts.Heal, drivers)...), examineDrivers(ctx, opts, drivers, policy, nodeIsFit))
	if opts.CSIAddress != "" { // the chart installs no sidecar
		for i := range results {
			results[i].Values = Values{}
		}
	}
	keepSecretNamespaces(ctx, opts, drivers, results)
	return results
}

// Fit reports whether nothing has failed.
func Fit(results []Result) bool {
	return !slices.ContainsFunc(results, func(r Result) bool { return r.Level == Fail })
}
