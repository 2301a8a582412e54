package clients_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/test/provider"
)

// A driver keeps one client, and its calls follow the provider to another directory.
func ExampleNewProviders() {
	root, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(root) }()
	dirs := []string{filepath.Join(root, "etc"), filepath.Join(root, "run")}

	ctx := context.Background()
	providers := clients.NewProviders(clients.Options{Dirs: dirs, HealthInterval: 2 * time.Minute})
	defer providers.Close()
	go func() { _ = providers.Run(ctx) }()

	var client v1alpha1.CSIDriverProviderClient
	for _, dir := range dirs {
		vault, err := provider.Start(filepath.Join(dir, "vault.sock"))
		if err != nil {
			log.Fatal(err)
		}
		if client == nil {
			conn, err := providers.Get(ctx, "vault")
			if err != nil {
				log.Fatal(err)
			}
			client = v1alpha1.NewCSIDriverProviderClient(conn)
		}
		reply, err := client.Version(ctx, &v1alpha1.VersionRequest{})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("answered at", strings.TrimPrefix(reply.GetRuntimeName(), root))
		vault.Kill()
	}
	// Output:
	// answered at /etc/vault.sock
	// answered at /run/vault.sock
}

// A one-shot command needs no Run, only Close.
func ExampleNewDriver() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	driver := clients.NewDriver("unix://"+dir+"/csi.sock", clients.Options{})
	defer driver.Close()
	_, err = driver.Get(context.Background(), "")
	fmt.Println(strings.ReplaceAll(err.Error(), dir, ""))
	// Output: no socket answers: looked at /csi.sock
}

// The cache in place of the Secrets Store driver's PluginClientBuilder: with its
// message limit, calls that wait for a provider, and a health check that a flag turns on.
func ExampleCache_CheckHealth() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	vault, err := provider.Start(filepath.Join(dir, "vault.sock"))
	if err != nil {
		log.Fatal(err)
	}
	defer vault.Kill()

	ctx := context.Background()
	providers := clients.NewProviders(clients.Options{
		Dirs:         []string{dir},
		DialOptions:  []grpc.DialOption{grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(4 << 20))},
		WaitForReady: true,
	})
	defer providers.Close()
	go func() { _ = providers.Run(ctx) }()
	go func() { _ = providers.CheckHealth(ctx, 2*time.Minute) }()

	conn, err := providers.Get(ctx, "vault")
	if err != nil {
		log.Fatal(err)
	}
	vault.SetReplySize(5 << 20)
	_, err = v1alpha1.NewCSIDriverProviderClient(conn).Mount(ctx, &v1alpha1.MountRequest{})
	fmt.Println(status.Code(err))
	// Output: ResourceExhausted
}
