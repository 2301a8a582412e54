package doctor

import (
	"context"
	"slices"

	"github.com/csi-medic/csi-medic/internal/kube"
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
	// Repairs is false for a monitor that only reports, which can do without what only a repair needs.
	Repairs bool
	// Connect returns the way to the API server, of which Features will be asked.
	// It is nil for a monitor that uses none.
	Connect  func() (*kube.Client, error)
	Features kube.Features
}

// Examine checks the node as this process sees it.
func Examine(ctx context.Context, opts Options) []Finding {
	privileges := readCapabilities()
	forRepair := Warn
	if opts.Repairs {
		forRepair = Fail
	}
	return slices.Concat(
		readKernel(privileges).assess(forRepair),
		[]Finding{privileges.assess(forRepair), assessHostPIDs(proc.SeesNode()), readSELinux().assess(), readInotify().assess(), examineStateDir(opts.StateDir)},
		examineKubelet(ctx, opts),
		examineHolds(ctx, opts.StateDir),
		examineAPI(ctx, opts.Connect, opts.Features),
	)
}
