package provider

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"
)

// Provider is one run of a provider. Its methods may be called from any
// goroutine, and it may be stopped more than once.
type Provider struct {
	service
	server  *grpc.Server
	serving sync.WaitGroup
	unlink  sync.Once
}

// Start listens at path. Like a real provider it first removes whatever lies
// there. It also makes the directory if that is missing.
func Start(path string) (*Provider, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("starting a provider: %w", err)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("starting a provider: %w", err)
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("starting a provider: %w", err)
	}
	return Serve(listener, path), nil
}

// StartIfFree listens at path as a provider that removes nothing does: only if stat finds nothing there.
func StartIfFree(path string) (*Provider, error) {
	if _, err := os.Stat(path); err == nil {
		return nil, fmt.Errorf("starting a provider: %s: %w", path, fs.ErrExist)
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("starting a provider: %w", err)
	}
	return Serve(listener, path), nil
}

// Serve runs a provider on a listener that is bound to path.
func Serve(listener net.Listener, path string) *Provider {
	if unix, ok := listener.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(false)
	}
	p := &Provider{service: service{path: path}, server: grpc.NewServer(grpc.WaitForHandlers(true))}
	v1alpha1.RegisterCSIDriverProviderServer(p.server, &p.service)
	p.serving.Go(func() { _ = p.server.Serve(listener) }) // it ends by being stopped
	return p
}

// Path returns the path of the socket. Version gives it as the runtime's name,
// so that a caller can tell who answered.
func (p *Provider) Path() string { return p.path }

// Stop ends the provider cleanly: it removes its path, even if a successor has
// taken that, and lets calls in flight finish.
func (p *Provider) Stop() {
	p.unlink.Do(func() { _ = os.Remove(p.path) })
	p.Resume()
	p.server.GracefulStop()
	p.serving.Wait()
}

// Kill ends the provider as SIGKILL would: connections are cut, and a dead socket file stays.
func (p *Provider) Kill() {
	p.unlink.Do(func() {})
	p.server.Stop()
	p.serving.Wait()
}
