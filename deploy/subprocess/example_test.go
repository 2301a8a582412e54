package subprocess_test

import (
	"context"
	"log"
	"os/signal"
	"syscall"

	"github.com/csi-medic/csi-medic/deploy/subprocess"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// A driver that listens on a private socket puts the monitor in front of it.
func ExampleStart() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	monitor, err := subprocess.Start(ctx, subprocess.Options{
		Args: []string{"--csi-address=/csi/private.sock", "--csi-listen=/csi/csi.sock", "--heal=s3.example"},
		Events: func(e event.Event) {
			if stalled, ok := e.(event.RecoveryStalled); ok {
				log.Printf("volume %q needs help: %s", stalled.Handle, stalled.Detail)
			}
		},
	})
	if err != nil {
		log.Print(err)
		return
	}
	monitor.Wait() // and only then stop serving
}
