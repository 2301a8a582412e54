package providers

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// provider is what is known of one name. Tracker.mu guards it.
type provider struct {
	// Provider has the name, and the socket at which it last answered.
	event.Provider
	// downSince is zero while it is up.
	downSince time.Time
	// paths holds every path that a driver may have cached, the present one included.
	paths map[string]*knownPath
	file  stateFile
}

func (p *provider) learn(path string) *knownPath {
	if p.paths[path] == nil {
		p.paths[path] = &knownPath{path: path}
	}
	return p.paths[path]
}

// follow brings a provider's paths up to date, and reports whether one is due another look.
func (t *Tracker) follow(running context.Context, p *provider, status clients.Status, settle time.Duration) (again bool) {
	p.Socket, p.downSince = status.Socket, time.Time{}
	if !status.Up {
		p.downSince = status.Since
	}
	if status.Socket != "" {
		p.learn(status.Socket)
	}
	// One that fails its health check is not Up, and may still serve mounts.
	present := socket.OccupantOf(status.Socket) == socket.Live && (status.Up || !socket.HasStandIn(status.Socket))

	for _, path := range t.dirs.paths(p.Name) {
		if first, _ := t.dirs.spelling(path); first != path {
			if known := p.paths[path]; known != nil {
				p.learn(first)
				t.dropPath(p, known, "it is another name for "+first)
			}
			continue
		}
		seen := observe(path, path == status.Socket && status.Up)
		// A monitor's socket is no evidence: that monitor may have yet to hear that the path is forgotten.
		evident := seen.occupant == socket.Dead || seen.isProvider()
		named := present && slices.Contains(t.opts.Moved, p.Name) && exists(filepath.Dir(path))
		if p.paths[path] == nil && !evident && !named {
			continue
		}
		known := p.learn(path)
		known.note(seen)
		if !named && path != status.Socket && t.driverStartedAfter(known.emptySince) {
			t.dropPath(p, known, "the driver has restarted")
			continue
		}
		again = t.tend(running, p, known, present, settle) || again
	}
	return again
}

// driverStartedAfter reports whether the driver is known to have started after a
// path became empty. It cannot have found that path then.
func (t *Tracker) driverStartedAfter(emptySince time.Time) bool {
	if emptySince.IsZero() {
		return false
	}
	file, err := os.Stat(t.opts.DriverSocket)
	return err == nil && file.ModTime().After(emptySince)
}

func (t *Tracker) dropPath(p *provider, path *knownPath, why string) {
	t.release(p, path, why)
	delete(p.paths, path.path)
}

// drop forgets all that is known of a provider.
func (t *Tracker) drop(p *provider) error {
	for _, path := range p.paths {
		t.dropPath(p, path, "the provider is forgotten")
	}
	delete(t.providers, p.Name)
	return p.file.remove()
}
