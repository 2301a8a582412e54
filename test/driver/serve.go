package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csi-medic/csi-medic/test/control"
)

// Serve runs the driver until ctx ends.
func Serve(ctx context.Context, c Config) error {
	if !slices.Contains(modes, c.Mode) {
		return fmt.Errorf("unknown mode %q", c.Mode)
	}
	if c.Endpoint == "" || c.Dir == "" {
		return errors.New("-endpoint and -dir are required")
	}
	testbed, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the program for FUSE daemons: %w", err)
	}
	endpoint := strings.TrimPrefix(c.Endpoint, "unix://")
	node := &nodeServer{config: c, daemons: &daemons{config: c, testbed: testbed}, memory: map[string]placement{}}
	calls := newInterceptor()
	plugin := &registrar{name: c.Name, endpoint: cmp.Or(c.Advertise, endpoint)}
	if err := control.Serve(c.Control().socket, &controlServer{node, calls, plugin}); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	embedded, runEmbedded, err := c.embed()
	if err != nil {
		return err
	}
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { defer stopServing(); return runEmbedded(ctx) })
	serve := func(server *grpc.Server, socket string) error {
		listener, err := control.Listen(socket)
		if err == nil {
			context.AfterFunc(serving, server.Stop)
			group.Go(func() error { return server.Serve(listener) })
		}
		return err
	}

	server := grpc.NewServer(grpc.ForceServerCodec(&calls.codec), embedded, grpc.ChainUnaryInterceptor(calls.intercept))
	csi.RegisterIdentityServer(server, identityServer{name: c.Name})
	csi.RegisterControllerServer(server, &controllerServer{config: c, sizes: map[string]int64{}})
	csi.RegisterNodeServer(server, node)
	if err := serve(server, endpoint); err != nil {
		return err
	}
	awaitMonitor, err := c.startMonitor(ctx)
	if err != nil {
		return err
	}
	// Last, because kubelet dials the endpoint as soon as it sees this socket.
	if c.Registration != "" {
		server := grpc.NewServer()
		registration.RegisterRegistrationServer(server, plugin)
		if err := serve(server, c.Registration); err != nil {
			return err
		}
	}
	control.Ready()
	defer awaitMonitor()
	return group.Wait()
}
