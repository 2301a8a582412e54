package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/monitor"
	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/watcher/event"
)

type observeFlags struct {
	httpEndpoint string
}

func (f *observeFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.httpEndpoint, "http-endpoint", "", `serve /metrics, /healthz and /readyz at this address, such as ":9810"`)
}

// observe adds what operators look at.
func (d *daemon) observe() error {
	f := d.flags
	d.cleanups = append(d.cleanups, d.log.Release)
	board := report.NewBoard(
		report.Identity{Node: f.nodeName, Version: version(), PID: os.Getpid(), Started: time.Now(), Proxy: f.csiAddress, Heals: f.heal},
		report.Sources{
			Volumes: d.volumes.List, Providers: d.providers.List, Progress: d.healer.Progress,
			Paused: func() bool { return d.policy().Paused }, Zone: d.log.Zone,
		})
	d.sinks = append(d.sinks, board.Observe)
	d.acting = append(d.acting, monitor.Loop(func(ctx context.Context) { board.Beat(ctx, d.emit) }, nil))
	d.serveCommands(board)
	return d.serveHTTP(board)
}

func (d *daemon) serveCommands(board *report.Board) {
	watch := &pause.Watch{Switch: d.pause, Changed: func(on bool) {
		d.emit(event.PauseChanged{Paused: on})
		d.healer.Reconsider()
	}}
	server := &control.Server{
		StateDir: d.flags.stateDir, Status: board.Status, Heal: d.healer.Heal, Events: d.emit,
		PauseChanged: func() bool { watch.Look(); return d.policy().Paused },
	}
	listening := make(chan struct{})
	d.acting = append(d.acting,
		monitor.Loop(watch.Run, nil),
		monitor.Loop(func(ctx context.Context) { server.Run(ctx, func() { close(listening) }) }, listening))
}

func (d *daemon) serveHTTP(board *report.Board) error {
	if d.flags.httpEndpoint == "" {
		return nil
	}
	metrics := report.NewMetrics(board)
	endpoint, err := report.Listen(d.flags.httpEndpoint, metrics)
	if err != nil {
		return fmt.Errorf("--http-endpoint: %w", err)
	}
	d.cleanups = append(d.cleanups, endpoint.Close)
	d.sinks = append(d.sinks, metrics.Observe, endpoint.Observe)
	d.volumes.Subscribe(metrics.Checked)
	d.base = append(d.base, monitor.Service{Run: endpoint.Run})
	d.acting = append(d.acting, monitor.Loop(endpoint.ReadyUntil, nil))
	return nil
}
