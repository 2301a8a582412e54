package relay

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// route is the relay's socket for one provider.
type route struct {
	*endpoint
	// target is where the provider last was, or else where it is expected.
	target string
	state  degraded.Watch
}

// newRoute returns a route that does not listen yet.
func newRoute(path string, to upstream, events event.Sink) *route {
	r := &route{endpoint: newEndpoint(path, to, listenInOwnDirectory), target: filepath.Join(to.providers.Dirs()[0], filepath.Base(path))}
	r.state = degraded.Watch{Events: events, Source: event.SourceRelay, Path: path}
	if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
		r.target = target
	}
	return r
}

func listenInOwnDirectory(path string, access socket.Access) (*socket.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("making the relay's directory again: %w", err)
	}
	return socket.Listen(path, access)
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

// leadsTo reports whether path ends at the very file own.
func leadsTo(path, own string) bool {
	end, endErr := os.Stat(path)
	file, fileErr := os.Lstat(own)
	return endErr == nil && fileErr == nil && os.SameFile(end, file)
}
