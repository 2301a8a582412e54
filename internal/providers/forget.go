package providers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Outcome says what Forget did.
type Outcome string

// The outcomes.
const (
	// NotKnown says that there is no such provider.
	NotKnown Outcome = "NotKnown"
	// Forgotten says that the provider is gone, with its old sockets.
	Forgotten Outcome = "Forgotten"
	// OldSocketsForgotten says that the provider is running, so that only its old sockets are gone.
	OldSocketsForgotten Outcome = "OldSocketsForgotten"
)

// Forget stops serving and reporting a provider's old sockets, and removes its
// dead ones. Unless the provider is running, it is forgotten too.
func (t *Tracker) Forget(ctx context.Context, name string) (Outcome, error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.publish()
	p := t.providers[name]
	if p == nil {
		return NotKnown, nil
	}
	running := observe(p.Socket, false).isProvider() // even if it hangs
	if running && slices.Contains(t.opts.Moved, name) {
		return "", fmt.Errorf("%s is named in --moved-providers, so its old sockets would be served again; take it out there first", name)
	}
	var err error
	for _, path := range t.dirs.paths(name) {
		err = errors.Join(err, socket.RemoveDead(path))
	}
	if err != nil {
		return "", fmt.Errorf("%w; remove it on the node, since it would bring the provider back, and try again", err)
	}
	if running {
		return OldSocketsForgotten, t.dropOldPaths(p)
	}
	forgotten, err := t.opts.Cache.Forget(ctx, name)
	if err != nil {
		return "", fmt.Errorf("looking for %s once more: %w", name, err)
	}
	if !forgotten {
		return OldSocketsForgotten, t.dropOldPaths(p)
	}
	if err := t.drop(p); err != nil {
		return "", err
	}
	t.opts.Events.Emit(event.ProviderForgotten{Provider: p.Provider})
	return Forgotten, nil
}

// dropOldPaths keeps only the paths that the provider holds.
func (t *Tracker) dropOldPaths(p *provider) error {
	for path, known := range p.paths {
		if !observe(path, false).isProvider() {
			t.dropPath(p, known, "the path is forgotten")
		}
	}
	return p.file.write(p.record())
}
