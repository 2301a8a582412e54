package clients

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestProviderEventsFollowItsLife(t *testing.T) {
	for name, pollOnly := range map[string]bool{"by event": false, "by poll": true} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			opts := b.options()
			if pollOnly {
				opts.PollOnly, opts.PollInterval = true, 5*time.Millisecond
			}
			c := b.run(NewProviders(opts))

			p := b.provider(b.first)
			b.awaitStatus(c, "vault", b.first, true)
			p.Kill()
			b.awaitStatus(c, "vault", b.first, false)
			b.provider(b.first)
			b.awaitStatus(c, "vault", b.first, true)
			require.NoError(t, os.Remove(b.first))
			b.awaitStatus(c, "vault", b.first, false)
			b.provider(b.second)
			b.awaitStatus(c, "vault", b.second, true)

			assert.Equal(t, []event.Event{
				event.ProviderFound{Provider: vaultAt(b.first)},
				event.ClientEvicted{Provider: vaultAt(b.first), Cause: event.ConnectionLost},
				event.ProviderLost{Provider: vaultAt(b.first)},
				event.ProviderFound{Provider: vaultAt(b.first)},
				event.ClientEvicted{Provider: vaultAt(b.first), Cause: event.SocketChanged},
				event.ProviderLost{Provider: vaultAt(b.first)},
				event.ProviderMoved{Provider: vaultAt(b.second), From: b.first},
			}, b.seen())
			b.awaitAnswers("vault", "vault", "vault")
		})
	}
}

func TestStartedFollowsTheFirstScan(t *testing.T) {
	b := newBed(t)
	b.provider(b.second)
	dead := b.provider(b.root + "/first/dead.sock")
	dead.Kill()
	b.provider(b.root + "/first/not.a.name.sock")
	list := b.run(NewProviders(b.options())).List()
	require.Len(t, list, 2)
	assert.Equal(t, Status{Name: "dead", Socket: dead.Path(), Since: list[0].Since}, list[0])
	assert.Equal(t, Status{Name: "vault", Socket: b.second, Up: true, Since: list[1].Since}, list[1])
	assert.NotZero(t, list[1].Since)
}

func TestSocketReplacedUnderALiveProviderIsFollowed(t *testing.T) {
	b := newBed(t)
	old := b.provider(b.first)
	c := b.run(NewProviders(b.options()))
	successor := b.provider(b.root + "/new.sock")
	require.NoError(t, os.Rename(successor.Path(), b.first))
	b.awaitAnswers("vault", "vault")
	assert.Equal(t, successor.Path(), b.who(b.get(c, "vault")))
	assert.Zero(t, old.Calls().Version)
}

func TestSocketRenamedIntoAnotherDirectoryHasMoved(t *testing.T) {
	b := newBed(t)
	b.provider(b.first)
	c := b.run(NewProviders(b.options()))
	require.NoError(t, os.Rename(filepath.Dir(b.first), filepath.Dir(b.second)))
	b.awaitStatus(c, "vault", b.second, true)
	assert.Contains(t, b.seen(), event.ProviderMoved{Provider: vaultAt(b.second), From: b.first})
}

func TestProviderThatListensLongAfterBindIsFound(t *testing.T) {
	b := newBed(t)
	c := b.run(NewProviders(b.options()))
	listen := b.bind(b.first)
	b.until(func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.entries["vault"] != nil && c.entries["vault"].retries > 8
	})
	t.Cleanup(provider.Serve(listen(), b.first).Kill)
	b.awaitStatus(c, "vault", b.first, true)
}

func TestTwoSpellingsOfOneDirectoryAreNoMove(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.second)
	require.NoError(t, os.Symlink("second", filepath.Dir(b.first)))
	c := b.run(NewProviders(b.options()))
	for range 20 {
		p.Stop()
		p = b.provider(b.second)
		b.who(b.get(c, "vault"))
	}
	assert.NotContains(t, b.seenNames(), "ProviderMoved")
}

func TestProviderBehindALinkIsFoundAgain(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.root + "/elsewhere/real.sock")
	require.NoError(t, os.Mkdir(filepath.Dir(b.first), 0o755))
	require.NoError(t, os.Symlink(p.Path(), b.first))
	c := b.run(NewProviders(b.options()))
	p.Stop()
	b.awaitStatus(c, "vault", b.first, false)
	b.provider(p.Path())
	b.awaitStatus(c, "vault", b.first, true)
}

func TestScansOfASteadyProviderChangeNothing(t *testing.T) {
	b := newBed(t)
	p, listener := b.countedProvider(b.second)
	b.provider(b.first).Kill()
	opts := b.options()
	opts.PollInterval = time.Millisecond
	c := b.run(NewProviders(opts))
	require.NoError(t, os.Chmod(b.second, 0o600))
	for range 50 {
		<-c.Changed()
	}
	assert.Equal(t, []string{"ProviderFound"}, b.seenNames())
	assert.EqualValues(t, 1, listener.accepted.Load())
	assert.Zero(t, p.Calls(), "the health check is opt-in")
}
