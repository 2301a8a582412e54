package monitor

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/csi-medic/csi-medic/internal/providers"
	"github.com/csi-medic/csi-medic/internal/relay"
	"github.com/csi-medic/csi-medic/registry/clients"
)

const (
	// providerHealthInterval is the Secrets Store driver's own, unless the poll is quicker.
	providerHealthInterval = 2 * time.Minute
	// secretsStoreSocket is where that driver's chart and manifests have it listen, in kubelet's directory.
	secretsStoreSocket = "plugins/csi-secrets-store/csi.sock"
)

// secretsProviders is all that deals with Secrets Store providers.
type secretsProviders struct {
	cache   *clients.Cache
	tracker *providers.Tracker
	// relay is nil without --relay-dir.
	relay *relay.Relay
}

// addProviders adds the cache of Secrets Store providers, the tracker of their paths and, if asked for, their relay.
func (b *builder) addProviders() (p secretsProviders, err error) {
	o := b.opts
	switch {
	case len(o.MovedProviders) > 0 && !o.ServeOldSockets:
		return p, errors.New("--moved-providers needs --serve-old-sockets")
	case o.ServeOldSockets && len(o.ProviderDirs) < 2:
		return p, errors.New("--serve-old-sockets needs a --provider-dir for the old socket and another for the new one")
	}
	options := b.clientOptions(o.ProviderDirs...)
	options.HealthInterval = min(o.PollInterval, providerHealthInterval)
	options.SkipStandIns = true // even without --serve-old-sockets, since another monitor may have it
	p.cache = clients.NewProviders(options)
	b.base = append(b.base, service{p.cache.Run, p.cache.Started()})

	p.tracker, err = providers.New(providers.Options{
		Cache: p.cache, Budget: &b.budget, StateDir: o.StateDir, Serve: o.ServeOldSockets, Moved: o.MovedProviders,
		DriverSocket: filepath.Join(o.KubeletDir, secretsStoreSocket), Events: b.emit,
	})
	if err != nil {
		return p, fmt.Errorf("--moved-providers: %w", err)
	}
	b.acting = append(b.acting, loop(p.tracker.Run, p.tracker.Started()))
	if o.RelayDir == "" {
		return p, nil
	}
	// After the tracker, whose files say more of a provider than the relay's sockets do.
	if p.relay, err = relay.New(o.RelayDir, p.cache, &b.budget, b.emit); err != nil {
		return p, fmt.Errorf("--relay-dir: %w", err)
	}
	b.acting = append(b.acting, service{p.relay.Run, p.relay.Started()})
	return p, nil
}

func (p secretsProviders) forget(ctx context.Context, name string) (providers.Outcome, error) {
	outcome, err := p.tracker.Forget(ctx, name)
	if err != nil || p.relay == nil {
		return outcome, err
	}
	return outcome, p.relay.Forget(name)
}
