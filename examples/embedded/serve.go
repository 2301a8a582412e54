package main

import (
	"context"
	"net"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/deploy/embedded"
)

// serve runs the driver until ctx ends. On a node, opts needs only the Endpoint.
func serve(ctx context.Context, listener net.Listener, opts embedded.Options) error {
	monitor, err := embedded.New(opts)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(monitor.Intercept))
	csi.RegisterIdentityServer(server, driver{})
	csi.RegisterNodeServer(server, driver{})
	go func() { _ = server.Serve(listener) }()
	defer server.GracefulStop() // after Run, which may need the server to finish a repair
	return monitor.Run(ctx)
}
