package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/config"
	"github.com/csi-medic/csi-medic/internal/csiproxy"
	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/monitor"
	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/probechild"
	"github.com/csi-medic/csi-medic/internal/relay"
	"github.com/csi-medic/csi-medic/internal/report"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// providerHealthInterval is the Secrets Store driver's own, unless the poll is quicker.
const providerHealthInterval = 2 * time.Minute

// daemon is the wiring of "csi-medic run". Nothing runs until all of it is built.
type daemon struct {
	flags *runFlags
	log   *report.Log
	sinks []event.Sink

	settings  *config.File
	pause     pause.Switch
	inventory registry.VolumeOptions
	mounter   repair.MounterFunc // nil if there is no source of requests
	proxy     *csiproxy.Proxy    // nil unless asked for
	pods      *kube.Pods         // nil without an API server
	providers *registry.Clients
	volumes   *registry.Volumes
	healer    *repair.Healer

	// The stages: what all else relies on, what knows the node, and what acts on it.
	base, knowing, acting []monitor.Service
	// cleanups undo the building, whether or not anything ran.
	cleanups []func()
}

func (d *daemon) run(ctx context.Context) error {
	defer func() {
		for _, cleanup := range d.cleanups {
			cleanup()
		}
	}()
	for _, build := range []func() error{
		d.buildBase, d.buildProviders, d.buildProxy, d.connectCluster, d.buildVolumes, d.reportToCluster, d.observe,
	} {
		if err := build(); err != nil {
			return err
		}
	}
	return monitor.RunStages(ctx, func() { d.emit(event.MonitorStarted{Version: version()}) }, d.base, d.knowing, d.acting)
}

func (d *daemon) emit(e event.Event) {
	d.log.Write(e)
	for _, sink := range d.sinks {
		sink(e)
	}
}

// policy is the configuration file's, with the node's emergency stop.
func (d *daemon) policy() repair.Policy {
	policy := d.settings.Policy()
	policy.Paused = policy.Paused || d.pause.On()
	return policy
}

func (d *daemon) clientOptions(dirs ...string) registry.ClientOptions {
	return registry.ClientOptions{Dirs: dirs, PollInterval: d.flags.pollInterval, PollOnly: d.flags.pollOnly, Events: d.emit}
}

func (d *daemon) buildBase() (err error) {
	f := d.flags
	if err := f.check(); err != nil {
		return err
	}
	if err := registry.CheckKubeletDir(f.kubeletDir); err != nil {
		return fmt.Errorf("--kubelet-dir: %w", err)
	}
	if d.settings, err = config.Open(f.config); err != nil {
		return err
	}
	if err := os.MkdirAll(f.stateDir, 0o700); err != nil {
		return fmt.Errorf("--state-dir: %w", err)
	}
	if err := unix.Access(f.stateDir, unix.W_OK); err != nil {
		return fmt.Errorf("--state-dir: %s cannot be written to: %w", f.stateDir, err)
	}
	d.pause = pause.Switch{StateDir: f.stateDir}
	prober := &probechild.Prober{Events: d.emit}
	d.base = append(d.base, monitor.Loop(prober.Run, nil))
	d.inventory = registry.VolumeOptions{
		KubeletDir: f.kubeletDir, StateDir: f.stateDir, PollInterval: f.pollInterval, PollOnly: f.pollOnly,
		Probe: prober.Probe, ProbeTimeout: f.probeTimeout, ReopenGrace: f.reopenGrace, Events: d.emit,
		ProbeFile: func(driver string) string { return d.settings.Policy().Drivers[driver].ProbeFile },
	}
	return nil
}

func (d *daemon) buildProviders() error {
	options := d.clientOptions(d.flags.providerDirs...)
	options.HealthInterval = min(d.flags.pollInterval, providerHealthInterval)
	d.providers = registry.NewProviders(options)
	d.base = append(d.base, monitor.Service{Run: d.providers.Run, Started: d.providers.Started()})
	if d.flags.relayDir == "" {
		return nil
	}
	r, err := relay.New(d.flags.relayDir, d.providers, d.emit)
	if err != nil {
		return fmt.Errorf("--relay-dir: %w", err)
	}
	d.acting = append(d.acting, monitor.Service{Run: r.Run, Started: r.Started()})
	return nil
}

func (d *daemon) buildProxy() (err error) {
	f := d.flags
	if f.csiAddress == "" {
		return nil
	}
	options := d.clientOptions()
	options.OnAnswer = func(string) { d.healer.Reconsider() }
	driver := registry.NewDriver(f.csiAddress, options)
	d.proxy, err = csiproxy.New(csiproxy.Options{
		Address: f.csiAddress, Listen: f.csiListen, Driver: driver, StateDir: f.stateDir, Events: d.emit,
		Identified: func(name string) {
			if f.heals(name) {
				d.healer.Claim(name)
			}
			d.volumes.Refresh()
			d.healer.Reconsider()
		},
	})
	if err != nil {
		return err
	}
	d.cleanups = append(d.cleanups, d.proxy.Close)
	d.inventory.Accept, d.mounter = d.proxy.Serves, repair.ThroughDriver(driver, d.proxy.Requests)
	d.base = append(d.base, monitor.Service{Run: driver.Run, Started: driver.Started()})
	d.acting = append(d.acting, monitor.Service{
		Run: func(ctx context.Context) error { return d.proxy.Run(ctx, d.volumes) }, Started: d.proxy.Started(),
	})
	return nil
}

func (d *daemon) buildVolumes() (err error) {
	f := d.flags
	if d.volumes, err = registry.NewVolumes(d.inventory); err != nil {
		return err
	}
	d.healer = repair.New(d.volumes, repair.Options{
		Heals:   func(driver string) bool { return f.heals(driver) && (d.proxy == nil || d.proxy.Serves(driver)) },
		Mounter: d.mounter, Policy: d.policy, StateDir: f.stateDir,
		HangGrace: f.hangGrace, StallAfter: f.stallAfter, CallTimeout: f.callTimeout, MountWait: f.mountWait, Parallel: f.parallel,
		Release: probechild.Release, Events: d.emit,
	})
	watch := watcher.Options{PollInterval: f.pollInterval, PollOnly: f.pollOnly, Events: d.emit}

	d.knowing = append(d.knowing, monitor.Loop(d.volumes.Run, d.volumes.Started()))
	d.acting = append(d.acting,
		monitor.Loop(d.healer.Run, nil),
		monitor.Loop(func(ctx context.Context) { d.settings.Follow(ctx, watch, d.healer.Reconsider) }, nil))
	return nil
}
