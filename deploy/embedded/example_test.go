package embedded_test

import (
	"context"
	"log"
	"net"
	"os/signal"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/deploy/embedded"
)

// A driver's main function. The program examples/embedded goes on to a real repair.
func Example() {
	const endpoint = "/csi/csi.sock"
	monitor, err := embedded.New(embedded.Options{Endpoint: endpoint})
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(monitor.Intercept))
	csi.RegisterIdentityServer(server, csi.UnimplementedIdentityServer{}) // the driver's own services
	csi.RegisterNodeServer(server, csi.UnimplementedNodeServer{})
	listener, err := net.Listen("unix", endpoint)
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := monitor.Run(ctx); err != nil {
		log.Print(err)
	}
	server.GracefulStop()
}
