package monitor

import (
	"fmt"
	"time"

	"github.com/csi-medic/csi-medic/internal/relay"
	"github.com/csi-medic/csi-medic/registry/clients"
)

// providerHealthInterval is the Secrets Store driver's own, unless the poll is quicker.
const providerHealthInterval = 2 * time.Minute

// addProviders adds the cache of Secrets Store providers and, if asked for, their relay.
func (b *builder) addProviders() (*clients.Cache, error) {
	options := b.clientOptions(b.opts.ProviderDirs...)
	options.HealthInterval = min(b.opts.PollInterval, providerHealthInterval)
	providers := clients.NewProviders(options)
	b.base = append(b.base, service{providers.Run, providers.Started()})
	if b.opts.RelayDir == "" {
		return providers, nil
	}
	r, err := relay.New(b.opts.RelayDir, providers, b.emit)
	if err != nil {
		return nil, fmt.Errorf("--relay-dir: %w", err)
	}
	b.acting = append(b.acting, service{r.Run, r.Started()})
	return providers, nil
}
