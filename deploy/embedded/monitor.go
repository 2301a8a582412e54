package embedded

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/internal/intercept"
	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/probechild"
	"github.com/csi-medic/csi-medic/internal/sys/backlog"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Monitor watches and repairs the volumes of the driver that it is part of.
type Monitor struct {
	opts    Options
	marker  marker
	methods map[string]method
	ran     atomic.Bool
	// events stands before the driver's sink, which may write to a log that blocks.
	events *backlog.Queue[event.Event]

	prober  *probechild.Prober
	driver  *clients.Cache
	node    *intercept.Node
	volumes *registry.Volumes
	healer  *repair.Healer
}

// New checks the options and makes the state directory. It starts nothing, and the driver need not listen yet.
func New(opts Options) (*Monitor, error) {
	m := &Monitor{opts: opts, marker: newMarker()}
	if err := m.build(); err != nil {
		return nil, fmt.Errorf("setting up csi-medic: %w", err)
	}
	return m, nil
}

func (m *Monitor) build() (err error) {
	if err := m.opts.complete(); err != nil {
		return err
	}
	deliver := m.opts.Events
	m.events = backlog.New(deliver, func(lost int) { deliver(event.LogLinesLost{Lines: lost}) })
	m.opts.Events = m.events.Put
	opts := m.opts
	m.prober = &probechild.Prober{Events: opts.Events}
	m.driver = clients.NewDriver(opts.Endpoint, clients.Options{
		PollInterval: opts.PollInterval, Events: opts.Events, OnAnswer: m.driverAnswered,
		DialOptions: []grpc.DialOption{grpc.WithUnaryInterceptor(m.marker.add)},
	})
	if m.node, err = intercept.New(intercept.Options{
		Address: socket.PathOf(opts.Endpoint), Driver: m.driver, StateDir: opts.StateDir, Events: opts.Events,
		Identified: m.driverIdentified, NoHealthMethod: replyType(intercept.HealthMethod) == nil,
	}); err != nil {
		return err
	}
	m.methods = methodsOf(m.node)
	if m.volumes, err = registry.NewVolumes(registry.VolumeOptions{
		KubeletDir: opts.KubeletDir, StateDir: opts.StateDir, Accept: m.node.Serves, Events: opts.Events,
		PollInterval: opts.PollInterval, Probe: m.prober.Probe, ProbeTimeout: opts.ProbeTimeout,
		ProbeFile: func(driver string) string { return opts.Policy.Drivers[driver].ProbeFile },
	}); err != nil {
		return err
	}
	m.healer = repair.New(m.volumes, repair.Options{
		Heals: m.repairs, Mounter: repair.ThroughDriver(m.driver, m.node.Requests), Policy: m.policy,
		StateDir: opts.StateDir, HangGrace: opts.HangGrace, Release: m.prober.Release, OpenBeneath: m.prober.OpenBeneath, DeviceOf: m.prober.DeviceOf, Events: opts.Events,
	})
	return nil
}

// Run watches and repairs until ctx ends. It returns when each repair under way
// is finished or undone, so the driver's server must go on serving until then.
//
// Kubelet's calls to mount and unmount wait until Run has reached the driver at
// Options.Endpoint. Run fails only if it was called before.
func (m *Monitor) Run(ctx context.Context) error {
	if m.ran.Swap(true) {
		return errors.New("the csi-medic monitor was run before")
	}
	defer m.events.Flush()
	state := statefile.Keep(m.opts.StateDir)
	defer state.Close()
	// These stop in reverse order: a repair that is being finished needs all that was started before it.
	defer start(ctx, func(ctx context.Context) { state.Run(ctx, m.stateRemoved) })()
	defer start(ctx, m.prober.Run)()
	defer start(ctx, func(ctx context.Context) { _ = m.driver.Run(ctx) })() // it fails only if it was run before
	defer start(ctx, m.volumes.Run)()
	select {
	case <-m.volumes.Started():
	case <-ctx.Done():
		return nil
	}
	defer start(ctx, func(ctx context.Context) { m.node.Run(ctx, m.volumes, m.healer.Route) })()
	defer start(ctx, (&pause.Watch{Switch: m.pauseSwitch(), Changed: m.pauseChanged}).Run)()
	m.healer.Run(ctx)
	return nil
}

// start runs a service until stop is called, even if ctx ends sooner.
func start(ctx context.Context, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (m *Monitor) repairs(driver string) bool { return !m.opts.ReportOnly && m.node.Serves(driver) }

func (m *Monitor) pauseSwitch() pause.Switch { return pause.Switch{StateDir: m.opts.StateDir} }

// policy is the driver's, with the node's emergency stop.
func (m *Monitor) policy() repair.Policy {
	policy := m.opts.Policy
	policy.Paused = policy.Paused || m.pauseSwitch().On()
	return policy
}

func (m *Monitor) pauseChanged(on bool) {
	m.opts.Events.Emit(event.PauseChanged{Paused: on})
	m.healer.Reconsider()
}

func (m *Monitor) stateRemoved(text string) {
	m.opts.Events.Emit(event.StateFailed{Path: m.opts.StateDir, Error: text})
}

func (m *Monitor) driverAnswered(string) { m.healer.Reconsider() }

func (m *Monitor) driverIdentified(name string) {
	if m.repairs(name) {
		m.healer.Claim(name)
	}
	m.volumes.Refresh()
	m.healer.Reconsider()
}
