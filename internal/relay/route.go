package relay

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// route is the relay's socket for one provider.
type route struct {
	path string
	// target is where the provider last was, or else where it is expected.
	target   string
	access   socket.Access
	server   *forward.Server
	listener *socket.Listener
	serving  sync.WaitGroup
	state    degraded.Watch
}

// newRoute returns a route that does not listen yet. Its calls wait for an
// absent provider only until running ends.
func newRoute(running context.Context, name, path string, providers *clients.Cache, events event.Sink) *route {
	r := &route{path: path, target: filepath.Join(providers.Dirs()[0], filepath.Base(path)), access: socket.Private()}
	r.state = degraded.Watch{Events: events, Source: event.SourceRelay, Path: path}
	if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
		r.target = target
	}
	r.server = forward.NewServer(forward.Options{Connect: func(ctx context.Context) (grpc.ClientConnInterface, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(running, cancel)()
		return providers.Await(ctx, name)
	}})
	return r
}

// serve makes sure that the socket is in place, and no easier to reach than the provider's.
func (r *route) serve() error {
	if access, ok := accessLike(r.target, r.path); ok {
		r.access = access
	}
	err := r.listen(r.access)
	if err != nil && r.access != socket.Private() {
		return r.listen(socket.Private()) // giving a file away takes CAP_CHOWN
	}
	return err
}

func (r *route) listen(access socket.Access) error {
	if r.listener != nil && r.listener.InPlace() {
		return r.listener.SetAccess(access)
	}
	if err := os.MkdirAll(filepath.Dir(r.path), 0o755); err != nil {
		return fmt.Errorf("making the relay's directory again: %w", err)
	}
	listener, err := socket.Listen(r.path, access)
	if err != nil {
		return err
	}
	if r.listener != nil {
		_ = r.listener.Close() // nothing leads to it; its connections go on
	}
	r.listener = listener
	// Serve closes a listener that fails, which removes its path, and serve then makes a new one.
	r.serving.Go(func() { _ = r.server.Serve(listener) })
	return nil
}

func (r *route) leaveLink() error {
	if r.listener == nil {
		return nil
	}
	target, err := filepath.Abs(r.target)
	if err != nil {
		return fmt.Errorf("leaving a link at %s: %w", r.path, err)
	}
	if leadsTo(target, r.path) {
		return nil // a link would lead to itself
	}
	return r.listener.LeaveLink(target)
}

func (r *route) shutdown(grace time.Duration) {
	r.server.Shutdown(grace)
	r.serving.Wait()
}

// leadsTo reports whether path ends at the very file own.
func leadsTo(path, own string) bool {
	end, endErr := os.Stat(path)
	file, fileErr := os.Lstat(own)
	return endErr == nil && fileErr == nil && os.SameFile(end, file)
}
