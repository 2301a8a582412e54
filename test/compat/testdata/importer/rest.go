package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/deploy/subprocess"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// useTheRest calls what a repair does not: the client cache, the watcher, the log's parser and the subprocess.
func useTheRest(ctx context.Context, dir string) error {
	listener, err := net.Listen("unix", filepath.Join(dir, "vault.sock"))
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	defer server.Stop()
	go func() { _ = server.Serve(listener) }()

	options := registry.ClientOptions{Dirs: []string{dir}, HealthInterval: time.Hour}
	var providers *registry.Clients = registry.NewProviders(options)
	defer providers.Close()
	var client *registry.Client
	if client, err = providers.Await(ctx, "vault"); err != nil {
		return err
	}
	var _ grpc.ClientConnInterface = client
	var status registry.ClientStatus = providers.List()[0]
	name, _ := registry.ProviderOf(status.Socket)
	_, absent := providers.Get(ctx, "absent")
	_, invalid := providers.Get(ctx, "../vault")
	fmt.Println("provider", name, status.Up, errors.Is(absent, registry.ErrNoAnswer), errors.Is(invalid, registry.ErrInvalidName))

	drivers := registry.NewDrivers(options)
	drivers.Close()
	_, closed := drivers.Get(ctx, driverName)
	driver := registry.NewDriver(status.Socket, options)
	defer driver.Close()
	var source registry.RequestSource = func(context.Context, registry.Volume) (registry.Requests, error) {
		return registry.Requests{}, registry.ErrNoRequest
	}
	_, unknown := repair.ThroughDriver(driver, source)(ctx, registry.Volume{})
	fmt.Println("driver", errors.Is(closed, registry.ErrClosed), errors.Is(unknown, registry.ErrNoRequest))

	watching, stop := context.WithCancel(ctx)
	var first []watcher.Hint
	watcher.Run(watching, watcher.Options{Dirs: []string{dir}, PollOnly: true}, func(hint watcher.Hint) {
		first = append(first, hint)
		stop()
	})
	stop()
	fmt.Println("watcher", first[0].Kind == watcher.Poll)

	e, err := event.Parse([]byte(`{"event":"RepairSkipped","cause":"ReportOnly"}`))
	if err != nil {
		return err
	}
	fmt.Println("event", event.Name(e), e.(event.RepairSkipped).Cause == event.ReportOnly)

	_, err = subprocess.Start(ctx, subprocess.Options{Path: filepath.Join(dir, "missing"), StopTimeout: subprocess.DefaultStopTimeout})
	fmt.Println("subprocess", err != nil)
	return nil
}
