package monitor

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/config"
	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/probechild"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Run builds a monitor, and runs it until ctx ends. Nothing runs until all of it is built.
func Run(ctx context.Context, opts Options, log *report.Log, output *report.Output) error {
	b, err := newBuilder(opts, log)
	if err != nil {
		return err
	}
	defer b.cleanUp()
	b.output = output
	if err := b.build(); err != nil {
		return err
	}
	output.AnnounceTo(b.emit)
	return runStages(ctx, func() { b.emit(event.MonitorStarted{Version: opts.Version}) }, b.base, b.observing, b.acting)
}

// builder holds what every part needs, and collects the services. It holds no part:
// each is handed to those that need it, so none can be used before it exists.
type builder struct {
	opts     Options
	log      *report.Log
	output   *report.Output
	settings *config.File
	pause    pause.Switch
	events   topic[event.Event]
	prober   *probechild.Prober
	budget   forward.Budget

	// The stages: what all else relies on, what observes the node, and what acts on it.
	base, observing, acting []service
	// cleanups undo the building, whether or not anything ran.
	cleanups []func()
}

func newBuilder(opts Options, log *report.Log) (*builder, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	if err := registry.CheckKubeletDir(opts.KubeletDir); err != nil {
		return nil, fmt.Errorf("--kubelet-dir: %w", err)
	}
	settings, err := config.Open(opts.Config)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(opts.StateDir, 0o700); err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	if err := unix.Access(opts.StateDir, unix.W_OK); err != nil {
		return nil, fmt.Errorf("--state-dir: %s cannot be written to: %w", opts.StateDir, err)
	}
	b := &builder{opts: opts, log: log, settings: settings, pause: pause.Switch{StateDir: opts.StateDir}, cleanups: []func(){log.Release}}
	b.prober = &probechild.Prober{Events: b.emit}
	b.events.subscribe(log.Write)
	b.keepState()
	return b, nil
}

// keepState comes before any part reads a file, so that all are made again if the state directory is removed.
func (b *builder) keepState() {
	state := statefile.Keep(b.opts.StateDir)
	b.cleanups = append(b.cleanups, state.Close)
	b.base = append(b.base, loop(func(ctx context.Context) {
		state.Run(ctx, func(text string) { b.emit(event.StateFailed{Path: b.opts.StateDir, Error: text}) })
	}, nil))
}

func (b *builder) build() error {
	providers, err := b.addProviders()
	if err != nil {
		return err
	}
	api, err := b.addCluster()
	if err != nil {
		return err
	}
	drivers, err := b.addDrivers(api)
	if err != nil {
		return err
	}
	volumes, err := b.addVolumes(drivers, api)
	if err != nil {
		return err
	}
	healer := b.addHealer(volumes, drivers)
	drivers.attach(volumes, healer)
	if api != nil {
		b.attachCluster(api, volumes, healer)
	}
	return b.addReports(providers, volumes, healer, api)
}

func (b *builder) cleanUp() {
	for _, cleanup := range b.cleanups {
		cleanup()
	}
}

func (b *builder) emit(e event.Event) { b.events.publish(e) }

// policy is the configuration file's, with the node's emergency stop.
func (b *builder) policy() repair.Policy {
	policy := b.settings.Policy()
	policy.Paused = policy.Paused || b.pause.On()
	return policy
}

func (b *builder) clientOptions(dirs ...string) clients.Options {
	return clients.Options{
		Dirs: dirs, PollInterval: b.opts.PollInterval, PollOnly: b.opts.PollOnly, Events: b.emit,
		DialOptions: forward.DialOptions(), WrapConn: b.budget.Meter,
	}
}
