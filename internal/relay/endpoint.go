package relay

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
)

const (
	// exitGrace is how long calls in flight may delay a clean exit.
	exitGrace = 10 * time.Second
	// driverCallLimit is kubelet's deadline for a call to the driver, which no call to a provider outlasts.
	driverCallLimit = 2 * time.Minute
)

// endpoint is a socket whose calls go to one provider.
type endpoint struct {
	path string
	to   upstream
	// open makes the socket.
	open     func(path string, access socket.Access) (*socket.Listener, error)
	access   socket.Access
	server   *forward.Server
	listener *socket.Listener
	serving  sync.WaitGroup
}

// newEndpoint returns an endpoint that does not listen yet.
func newEndpoint(path string, to upstream, open func(string, socket.Access) (*socket.Listener, error)) *endpoint {
	connect := func(context.Context) (grpc.ClientConnInterface, error) { return to, nil }
	return &endpoint{path: path, to: to, open: open, access: socket.Private(), server: forward.NewServer(forward.Options{Connect: connect, Budget: to.budget})}
}

// serve makes sure that the socket is in place, and no easier to reach than the provider's at target.
func (e *endpoint) serve(target string) error {
	if access, ok := accessLike(target, e.path); ok {
		e.access = access
	}
	err := e.listen(e.access)
	if err != nil && e.access != socket.Private() {
		return e.listen(socket.Private()) // giving a file away takes CAP_CHOWN
	}
	return err
}

func (e *endpoint) inPlace() bool { return e.listener != nil && e.listener.InPlace() }

func (e *endpoint) listen(access socket.Access) error {
	if e.inPlace() {
		return e.listener.SetAccess(access)
	}
	listener, err := e.open(e.path, access)
	if err != nil {
		return err
	}
	_ = e.withdraw() // nothing leads to the old one
	e.listener = listener
	// Serve closes a listener that fails, which removes its path, and serve then makes a new one.
	e.serving.Go(func() { _ = e.server.Serve(listener) })
	return nil
}

// withdraw stops listening and frees the path. The connections that are open go on.
func (e *endpoint) withdraw() error {
	if e.listener == nil {
		return nil
	}
	return e.listener.Close()
}

// drain tells clients to reconnect, and waits for the calls in flight: for no
// longer than grace once the monitor stops.
func (e *endpoint) drain(grace time.Duration) {
	if e.to.running.Err() != nil {
		e.server.Shutdown(grace)
	} else {
		defer context.AfterFunc(e.to.running, func() { e.server.Shutdown(grace) })()
		e.server.Shutdown(driverCallLimit)
	}
	e.serving.Wait()
}
