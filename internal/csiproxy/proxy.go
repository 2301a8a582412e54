package csiproxy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// drainTime is how long calls in flight may go on after the proxy is told to stop.
const drainTime = 5 * time.Second

// Options says which sockets the proxy joins.
type Options struct {
	// Address is the driver's socket and Listen the proxy's, as a path or a unix:// address.
	Address, Listen string
	// Driver is a client cache for Address. It must run for longer than the proxy.
	Driver   *registry.Clients
	StateDir string
	Events   event.Sink
	// Identified is called when the driver has first said its name.
	Identified func(name string)
}

// Proxy serves one driver's CSI endpoint.
type Proxy struct {
	opts     Options
	listener *socket.Listener
	volumes  *registry.Volumes
	records  *recorder
	started  chan struct{}
	asking   inquiries

	mu    sync.Mutex
	known identity // the zero value until the driver has answered
	// identified is closed once it has.
	identified chan struct{}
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
	records, err := newRecorder(opts.StateDir, opts.Events)
	if err != nil {
		return nil, err
	}
	listener, err := socket.Listen(opts.Listen, socket.Private())
	if err != nil {
		return nil, err
	}
	return &Proxy{opts: opts, listener: listener, records: records, started: make(chan struct{}), identified: make(chan struct{})}, nil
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
func (p *Proxy) Started() <-chan struct{} { return p.started }

// Run serves until ctx ends, and tells volumes of kubelet's calls.
func (p *Proxy) Run(ctx context.Context, volumes *registry.Volumes) error {
	p.volumes = volumes
	server := forward.NewServer(forward.Options{Connect: p.connect, Unary: map[string]forward.Handler{
		csi.Node_NodeStageVolume_FullMethodName:     p.stage,
		csi.Node_NodeUnstageVolume_FullMethodName:   p.unstage,
		csi.Node_NodePublishVolume_FullMethodName:   p.publish,
		csi.Node_NodeUnpublishVolume_FullMethodName: p.unpublish,
		csi.Node_NodeExpandVolume_FullMethodName:    p.expand,
		csi.Node_NodeGetCapabilities_FullMethodName: p.capabilities,
		csi.Node_NodeGetVolumeStats_FullMethodName:  p.stats,
		healthMethod: p.health,
	}})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { p.followDriver(ctx) })
	running.Go(func() {
		<-ctx.Done()
		server.Shutdown(drainTime)
		p.asking.stop()
	})
	err := server.Serve(p.listener)
	cancel()
	running.Wait()
	return err
}

func (p *Proxy) connect(ctx context.Context) (grpc.ClientConnInterface, error) {
	return p.opts.Driver.Await(ctx, "")
}

// Requests is a registry.RequestSource of the requests that have passed through.
func (p *Proxy) Requests(_ context.Context, volume registry.Volume) (registry.Requests, error) {
	return p.records.requests(volume.ID)
}
