package csiproxy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/internal/intercept"
	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// drainTime is how long calls in flight may go on after the proxy is told to stop.
const drainTime = 5 * time.Second

// Options says which sockets the proxy joins.
type Options struct {
	// Address is the driver's socket and Listen the proxy's, as a path or a unix:// address.
	Address, Listen string
	// Driver is a client cache for Address. It must run for longer than the proxy.
	Driver   *clients.Cache
	Budget   *forward.Budget
	StateDir string
	Events   event.Sink
	// Identified is called when the driver's name is first known, and when it changes.
	Identified func(name string)
}

// Proxy serves one driver's CSI endpoint.
type Proxy struct {
	driver   *clients.Cache
	budget   *forward.Budget
	listener *socket.Listener
	node     *intercept.Node
}

// New checks the sockets and listens. Calls wait until Run.
func New(opts Options) (*Proxy, error) {
	var err error
	if opts.Address, err = socketPath(opts.Address); err != nil {
		return nil, err
	}
	if opts.Listen, err = socketPath(opts.Listen); err != nil {
		return nil, err
	}
	if resolve(opts.Address) == resolve(opts.Listen) {
		return nil, fmt.Errorf("the proxy cannot listen at %s, which is the driver's own socket; give the driver another", opts.Listen)
	}
	// The driver may start later, but something else in its place is a mistake.
	if file, err := os.Stat(opts.Address); err == nil && file.Mode().Type() != os.ModeSocket {
		return nil, fmt.Errorf("the driver's address %s is not a socket", opts.Address)
	}
	node, err := intercept.New(intercept.Options{
		Address: opts.Address, Driver: opts.Driver, StateDir: opts.StateDir, Events: opts.Events, Identified: opts.Identified,
	})
	if err != nil {
		return nil, err
	}
	listener, err := socket.Listen(opts.Listen, socket.Private())
	if err != nil {
		return nil, err
	}
	return &Proxy{driver: opts.Driver, budget: opts.Budget, listener: listener, node: node}, nil
}

func socketPath(address string) (string, error) {
	path := socket.PathOf(address)
	if path == "." || strings.Contains(strings.TrimPrefix(address, "unix://"), "://") {
		return "", fmt.Errorf("%q is neither a path nor a unix:// address", address)
	}
	return filepath.Abs(path)
}

// resolve follows the links in a path whose last name need not exist.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return mount.Resolve(path)
}

// Close removes the socket of a proxy that will not run.
func (p *Proxy) Close() { _ = p.listener.Close() }

// Started is closed once the driver has been asked its name, with or without an answer.
func (p *Proxy) Started() <-chan struct{} { return p.node.Started() }

// Serves reports whether driver is the one behind the proxy. None is until it has answered.
func (p *Proxy) Serves(driver string) bool { return p.node.Serves(driver) }

// Requests is a volume.RequestSource of the requests that have passed through.
func (p *Proxy) Requests(ctx context.Context, v volume.Volume) (volume.Requests, error) {
	return p.node.Requests(ctx, v)
}

// Run serves until ctx ends, and tells volumes of kubelet's calls.
func (p *Proxy) Run(ctx context.Context, volumes *registry.Volumes, route intercept.Router) error {
	server := forward.NewServer(forward.Options{Connect: p.connect, Unary: p.node.Handlers(), Budget: p.budget})
	ctx, cancel := context.WithCancel(ctx)
	serving, drained := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { p.node.Run(serving, volumes, route) })
	running.Go(func() {
		defer drained()
		<-ctx.Done()
		server.Shutdown(drainTime)
	})
	err := server.Serve(p.listener)
	cancel()
	running.Wait()
	return err
}

func (p *Proxy) connect(ctx context.Context) (grpc.ClientConnInterface, error) {
	return p.driver.Await(ctx, "")
}
