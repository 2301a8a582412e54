package monitor

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/internal/report/summary"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// addReports adds what operators use: the heartbeat, the commands' socket and the HTTP endpoint.
func (b *builder) addReports(providers secretsProviders, volumes *registry.Volumes, healer *repair.Healer, api *cluster) error {
	o := b.opts
	var names report.Namer
	if api != nil {
		names = api.namer.Names
	}
	board := report.NewBoard(
		report.Identity{Node: o.NodeName, Version: o.Version, PID: os.Getpid(), Started: time.Now(), Proxy: o.CSIAddress, Heals: o.Heal},
		report.Sources{
			Volumes: volumes.List, Providers: providers.cache.List, OldSockets: providers.tracker.OldSockets, Progress: healer.Progress,
			Paused: func() bool { return b.policy().Paused }, Zone: b.log.Zone, Names: names,
		})
	b.events.subscribe(board.Observe)
	b.acting = append(b.acting, loop(func(ctx context.Context) { board.Beat(ctx, b.emit) }, nil))
	b.addControl(board, healer, providers)
	if o.HTTPEndpoint == "" {
		return nil
	}
	return b.addEndpoint(board, volumes)
}

func (b *builder) addControl(board *report.Board, healer *repair.Healer, providers secretsProviders) {
	watch := &pause.Watch{Switch: b.pause, Changed: func(on bool) {
		b.emit(event.PauseChanged{Paused: on})
		healer.Reconsider()
	}}
	server := &control.Server{
		StateDir: b.opts.StateDir, Status: board.Status, Heal: healer.Heal, Forget: providers.forget, Events: b.emit,
		PauseChanged: func() bool { watch.Poll(); return b.policy().Paused },
	}
	listening := make(chan struct{})
	b.acting = append(b.acting,
		loop(watch.Run, nil),
		loop(func(ctx context.Context) { server.Run(ctx, func() { close(listening) }) }, listening))
}

func (b *builder) addEndpoint(board *report.Board, volumes *registry.Volumes) error {
	metrics := report.NewMetrics(board, b.output.Lost)
	endpoint, err := report.Listen(b.opts.HTTPEndpoint, metrics, func(ctx context.Context) summary.Node {
		return report.Summarize(board.Status(), func() []report.Status { return control.Glance(ctx, b.opts.StateDir) })
	})
	if err != nil {
		return fmt.Errorf("--http-endpoint: %w", err)
	}
	b.cleanups = append(b.cleanups, endpoint.Close)
	b.events.subscribe(metrics.Observe)
	b.events.subscribe(endpoint.Observe)
	volumes.Subscribe(metrics.Checked)
	b.base = append(b.base, service{run: endpoint.Run})
	b.acting = append(b.acting, loop(endpoint.ReadyUntil, nil))
	return nil
}
