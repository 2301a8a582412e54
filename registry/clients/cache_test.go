package clients

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"
)

func TestGetTakesTheFirstSocketThatAnswers(t *testing.T) {
	for name, test := range map[string]struct {
		atFirst func(b *bed)
		second  bool
	}{
		"live":   {func(b *bed) { b.provider(b.first) }, false},
		"absent": {func(*bed) {}, true},
		"dead":   {func(b *bed) { b.provider(b.first).Kill() }, true},
		"silent": {func(b *bed) { b.listen(b.first) }, true},
		"no socket": {func(b *bed) {
			require.NoError(b.t, os.MkdirAll(b.first, 0o755))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			test.atFirst(b)
			b.provider(b.second)
			want := b.first
			if test.second {
				want = b.second
			}
			assert.Equal(t, want, b.who(b.get(b.idle(NewProviders(b.options())), "vault")))
		})
	}
}

func TestGetRefusesBadNames(t *testing.T) {
	b := newBed(t)
	b.provider(b.second)
	c := b.idle(NewProviders(b.options()))
	for _, name := range []string{"", "../second/vault", "a.b", "a b", "vault\n", strings.Repeat("a", 31)} {
		_, err := c.Get(b.ctx, name)
		assert.ErrorIs(t, err, ErrInvalidName, "%q", name)
	}
}

func TestAbsentNamesAreExplainedAndForgotten(t *testing.T) {
	b := newBed(t)
	c := b.idle(NewProviders(b.options()))
	_, err := c.Get(b.ctx, "vault")
	require.ErrorIs(t, err, ErrNoAnswer)
	assert.ErrorContains(t, err, b.first)
	assert.ErrorContains(t, err, b.second)
	b.until(func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.entries) == 0
	})
	assert.Empty(t, b.seen())
}

func TestConcurrentGetsShareOneConnection(t *testing.T) {
	b := newBed(t)
	_, listener := b.countedProvider(b.first)
	c := b.idle(NewProviders(b.options()))
	var gets sync.WaitGroup
	for range 100 {
		gets.Go(func() {
			_, err := c.Get(b.ctx, "vault")
			assert.NoError(t, err)
		})
	}
	gets.Wait()
	assert.EqualValues(t, 1, listener.accepted.Load())
	c.Close()
	b.until(func() bool { return listener.open.Load() == 0 })
}

func TestKeptClientFailsNoCallAcrossRestartsAndMoves(t *testing.T) {
	for name, start := range map[string]func(*bed, *Cache) *Cache{"run": (*bed).run, "without run": (*bed).idle} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			p := b.provider(b.first)
			client := b.get(start(b, NewProviders(b.options())), "vault")
			for i := range 60 {
				if i%3 == 0 {
					p.Stop()
				} else {
					p.Kill()
				}
				p = b.provider([]string{b.first, b.second}[i/2%2])
				require.Equal(t, p.Path(), b.who(client))
			}
		})
	}
}

func TestCallInFlightOutlivesEviction(t *testing.T) {
	b := newBed(t)
	p, listener := b.countedProvider(b.second)
	c := b.run(NewProviders(b.options()))
	client := b.get(c, "vault")
	result := b.mountInFlight(client, p)

	b.provider(b.first)
	b.awaitStatus(c, "vault", b.first, true)
	assert.Equal(t, b.first, b.who(client))
	p.Resume()
	require.NoError(t, <-result)
	b.until(func() bool { return listener.open.Load() == 0 })
}

func TestStreamKeepsAnEvictedConnectionOpenUntilItEnds(t *testing.T) {
	b := newBed(t)
	_, listener := b.countedProvider(b.first)
	c := b.run(NewProviders(b.options()))
	stream, err := b.get(c, "vault").NewStream(b.ctx, &grpc.StreamDesc{}, "/v1alpha1.CSIDriverProvider/Version")
	require.NoError(t, err)
	require.NoError(t, os.Remove(b.first))
	b.awaitStatus(c, "vault", b.first, false)

	require.NoError(t, stream.SendMsg(&v1alpha1.VersionRequest{}))
	require.NoError(t, stream.RecvMsg(&v1alpha1.VersionResponse{}))
	b.until(func() bool { return listener.open.Load() == 0 })
}

func TestDeliveredCallIsNotSentAgain(t *testing.T) {
	b := newBed(t)
	p, standby := b.provider(b.first), b.provider(b.second)
	result := b.mountInFlight(b.get(b.run(NewProviders(b.options())), "vault"), p)
	p.Kill()
	assert.Equal(t, codes.Unavailable, status.Code(<-result))
	assert.Zero(t, standby.Calls().Mount)
}

func TestCallWaitsOnlyIfAskedTo(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.first)
	c := b.run(NewProviders(b.options()))
	client := b.get(c, "vault")
	p.Stop()
	_, err := askVersion(b.ctx, client)
	assert.Equal(t, codes.Unavailable, status.Code(err))

	ctx, cancel := context.WithTimeout(b.ctx, 10*time.Millisecond)
	defer cancel()
	_, err = askVersion(ctx, client, grpc.WaitForReady(true))
	assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
}

func TestAwaitEndsWhenTheNameAnswers(t *testing.T) {
	polling := func(b *bed) Options {
		opts := b.options()
		opts.PollOnly, opts.PollInterval = true, 20*time.Millisecond
		return opts
	}
	for name, start := range map[string]func(*bed) *Cache{
		"by event":    func(b *bed) *Cache { return b.run(NewProviders(b.options())) },
		"by poll":     func(b *bed) *Cache { return b.run(NewProviders(polling(b))) },
		"without run": func(b *bed) *Cache { return b.idle(NewProviders(polling(b))) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			c := start(b)
			result := make(chan error)
			go func() {
				_, err := c.Await(b.ctx, "vault")
				result <- err
			}()
			b.awaitWaiter(c, "vault")
			b.provider(b.second)
			assert.NoError(t, <-result)
		})
	}
}

func TestCloseEndsCallsAndWaiters(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.first)
	c := b.run(NewProviders(b.options()))
	call := b.mountInFlight(b.get(c, "vault"), p)
	waiter := make(chan error)
	go func() {
		_, err := c.Await(b.ctx, "absent")
		waiter <- err
	}()
	b.awaitWaiter(c, "absent")
	require.Error(t, c.Run(b.ctx), "a second Run")

	c.Close()
	assert.Error(t, <-call)
	assert.ErrorIs(t, <-waiter, ErrClosed)
	assert.ErrorIs(t, c.Run(b.ctx), ErrClosed)
	assert.Equal(t, []string{"ProviderFound"}, b.seenNames())
}

func TestRepliesMayPassFourMiB(t *testing.T) {
	b := newBed(t)
	b.provider(b.first).SetReplySize(16 << 20)
	client := b.get(b.idle(NewProviders(b.options())), "vault")
	reply, err := v1alpha1.NewCSIDriverProviderClient(client).Mount(b.ctx, &v1alpha1.MountRequest{})
	require.NoError(t, err)
	assert.Equal(t, 16<<20, len(reply.GetFiles()[0].GetContents()))
}

func TestExcludedSocketIsNotReachedByALink(t *testing.T) {
	b := newBed(t)
	own := b.provider(b.root + "/own/other.sock")
	b.provider(b.second)
	require.NoError(t, os.Mkdir(filepath.Dir(b.first), 0o755))
	require.NoError(t, os.Symlink(own.Path(), b.first))
	require.NoError(t, os.Symlink(b.second, b.root+"/own/vault.sock"))
	c := b.idle(NewProviders(b.options()))
	c.Exclude(b.root + "/own")
	assert.Equal(t, b.second, b.who(b.get(c, "vault")))
}
