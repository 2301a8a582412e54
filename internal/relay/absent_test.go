package relay

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/test/provider"
)

func TestCallToAProviderThatStaysAwayEndsWithItsNameAndWhereWeLooked(t *testing.T) {
	b := newBed(t)
	b.wait = 10 * time.Millisecond
	p := b.provider(b.second)
	b.start()
	p.Kill()
	d := provider.NewDriver(b.root + "/relay")
	defer d.Close()
	_, err := d.Ask(b.ctx, "vault")
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.ErrorContains(t, err, `provider "vault" has not answered in 10ms; looked at `+b.first+", "+b.second)
}

func TestDriversThreeAttemptsEndBeforeKubeletsDeadline(t *testing.T) {
	const attempts, longestPause = 3, 10 * time.Second
	assert.Less(t, attempts*(providerWait+longestPause), driverCallLimit)
}

func TestProviderIsListedAsDownForASocketOfAnEarlierRun(t *testing.T) {
	b := newBed(t)
	require.NoError(t, os.Symlink(b.second, b.relayed))
	providers := clients.NewProviders(b.opts)
	defer providers.Close()
	_, err := New(b.root+"/relay", providers, nil, nil)
	require.NoError(t, err)
	_, err = providers.Get(b.ctx, "vault")
	require.ErrorIs(t, err, clients.ErrNoAnswer)
	list := providers.List()
	require.Len(t, list, 1)
	assert.Equal(t, clients.Status{Name: "vault", Since: list[0].Since}, list[0])
}
