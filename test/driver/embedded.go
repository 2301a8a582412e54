package driver

import (
	"context"
	"fmt"
	"os"

	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/deploy/embedded"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// embed returns the server option that puts csi-medic inside the driver, and
// what runs it until its context ends. Without c.KubeletDir neither does anything.
func (c Config) embed() (grpc.ServerOption, func(context.Context) error, error) {
	if c.KubeletDir == "" {
		return grpc.EmptyServerOption{}, func(ctx context.Context) error { <-ctx.Done(); return nil }, nil
	}
	monitor, err := embedded.New(embedded.Options{
		Endpoint: c.Endpoint, KubeletDir: c.KubeletDir, StateDir: c.StateDir, Events: c.appendEvent,
		Policy: repair.Policy{Drivers: map[string]repair.DriverPolicy{c.Name: {Hold: event.Duration(c.Hold)}}},
	})
	if err != nil {
		return nil, nil, err
	}
	return grpc.ChainUnaryInterceptor(monitor.Intercept), monitor.Run, nil
}

func (c Config) appendEvent(e event.Event) {
	if file, err := os.OpenFile(c.EventsFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		defer file.Close()
		_, _ = fmt.Fprintf(file, "%T\n", e) // a test that misses the line fails
	}
}
