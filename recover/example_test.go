package recover_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"syscall"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// A driver hands over its own mount function, and the healer calls it only when
// that is safe. Here it is not: nothing shows that the volume is not a disk.
// The program examples/embedded goes on to a real repair.
func ExampleNew() {
	target, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.Remove(target) }()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	volumes, err := registry.NewVolumes(registry.VolumeOptions{})
	if err != nil {
		log.Fatal(err)
	}
	healer := repair.New(volumes, repair.Options{
		Heals: func(driver string) bool { return driver == "scratch.example" },
		Mounter: func(context.Context, volume.Volume) (repair.Mounter, error) {
			return repair.Mounter{Mount: func(_ context.Context, m volume.Mount, _ repair.Alternative) error {
				return syscall.Mount("scratch", m.Path, "tmpfs", 0, "")
			}}, nil
		},
		Events: func(e event.Event) {
			if skipped, ok := e.(event.RepairSkipped); ok {
				fmt.Println(skipped.Reason, "but", skipped.Detail)
				stop()
			}
		},
	})
	volumes.Expect(volume.ID{Driver: "scratch.example", Handle: "data"}, volume.Target, target)

	var running sync.WaitGroup
	running.Go(func() { volumes.Run(ctx) })
	running.Go(func() { healer.Run(ctx) })
	running.Wait()
	// Output: NotMounted but the volume was never seen mounted, so it may be on a block device
}
