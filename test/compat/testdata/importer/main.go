// Command importer is a driver that was written against the release. It
// publishes a volume, loses the mount, and waits for the repair.
//
// Leave it as it is, deprecated names included: it stands for code that we cannot change.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"syscall"
	"time"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const driverName = "importer.example"

// mount stands for whatever the driver does to mount a volume.
func mount(path string) error { return syscall.Mount(driverName, path, "tmpfs", 0, "size=1m") }

// mounter has the healer use that same function.
func mounter(context.Context, registry.Volume) (repair.Mounter, error) {
	return repair.Mounter{
		Mount: func(_ context.Context, m registry.Mount, _ repair.Alternative) error { return mount(m.Path) },
	}, nil
}

// serve wraps the work of NodePublishVolume or NodeUnpublishVolume, so that no repair runs beside it.
func serve(ctx context.Context, volumes *registry.Volumes, call registry.Call, work func(path string) error) error {
	end, err := volumes.Begin(ctx, call)
	if err != nil {
		return err
	}
	err = work(call.Path)
	end(err == nil)
	return err
}

func run(ctx context.Context, target string) error {
	healthy, recovered := make(chan struct{}), make(chan struct{})
	sawHealthy, sawRecovered := sync.OnceFunc(func() { close(healthy) }), sync.OnceFunc(func() { close(recovered) })
	events := func(e event.Event) {
		switch e := e.(type) {
		case event.VolumeUnhealthy:
			fmt.Println(e.Handle, "is", e.Reason)
		case event.RemountFailed:
			fmt.Println(e.Handle, "is not yet repaired:", e.Error)
		case event.VolumeRecovered:
			fmt.Println(e.Handle, "works again after a", e.Action)
			sawRecovered()
		}
	}
	// A real driver also gives both a StateDir, so that a repair survives its crash.
	volumes, err := registry.NewVolumes(registry.VolumeOptions{Events: events})
	if err != nil {
		return err
	}
	healer := repair.New(volumes, repair.Options{Heals: func(string) bool { return true }, Mounter: mounter, Events: events})
	volumes.Subscribe(func(v registry.Volume) {
		if v.Condition == registry.Healthy {
			sawHealthy()
		}
	})
	// The healer stops first, since it verifies its repairs through the inventory.
	defer start(volumes.Run)()
	defer start(healer.Run)()
	<-volumes.Started()

	call := registry.Call{Volume: registry.VolumeID{Driver: driverName, Handle: "scratch"}, Kind: registry.Target, Path: target}
	if err := serve(ctx, volumes, call, mount); err != nil {
		return fmt.Errorf("publishing at %s: %w", target, err)
	}
	if err := await(ctx, healthy); err != nil {
		return err
	}
	if err := syscall.Unmount(target, syscall.MNT_DETACH); err != nil {
		return fmt.Errorf("taking the mount away: %w", err)
	}
	if err := await(ctx, recovered); err != nil {
		return err
	}
	call.Teardown = true
	if err := serve(ctx, volumes, call, func(path string) error { return syscall.Unmount(path, 0) }); err != nil {
		return fmt.Errorf("unpublishing %s: %w", target, err)
	}
	fmt.Println("the new mount was unpublished")
	return nil
}

func start(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the volume: %w", ctx.Err())
	}
}

func main() {
	target, err := os.MkdirTemp("", "importer")
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err = run(ctx, target)
	if err == nil {
		err = useTheRest(ctx, target)
	}
	cancel()
	_ = os.Remove(target)
	if err != nil {
		log.Fatal(err)
	}
}
