package clients

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Whatever providers do while callers, events and health checks race: the cache
// ends up at a provider that is well, its events tell one story, and nothing leaks.
func TestGetsEventsAndHealthChecksRace(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("20260101"))
		defer func() { assert.NoError(t, seed.Set("0")) }()
	}
	rapid.Check(t, func(rt *rapid.T) {
		defer goleak.VerifyNone(rt, goleak.IgnoreCurrent())
		race := startProviderRace(rt)
		defer race.stop()
		for range rapid.IntRange(1, 12).Draw(rt, "steps") {
			step := rapid.SampledFrom([]string{"start", "start", "stop", "kill", "unlink", "fail", "settle"}).Draw(rt, "step")
			race.do(step, race.paths[rapid.IntRange(0, 1).Draw(rt, "directory")])
		}
		race.settle()
		race.checkStory()
	})
}

type providerRace struct {
	t       *rapid.T
	bed     *bed
	paths   []string
	cache   *Cache
	cancel  context.CancelFunc
	running sync.WaitGroup
	all     []*provider.Provider
	// reachable holds the provider that each path leads to, and well those of them that pass checks.
	reachable map[string]*provider.Provider
	well      map[string]bool
}

func startProviderRace(t *rapid.T) *providerRace {
	root, err := os.MkdirTemp("", "race")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	b := &bed{ctx: ctx, root: root, first: root + "/first/vault.sock", second: root + "/second/vault.sock"}
	opts := b.options()
	opts.HealthInterval = time.Millisecond
	r := &providerRace{
		t: t, bed: b, paths: []string{b.first, b.second}, cache: NewProviders(opts), cancel: cancel,
		reachable: map[string]*provider.Provider{}, well: map[string]bool{},
	}
	r.running.Go(func() { assert.NoError(t, r.cache.Run(ctx)) })
	for _, get := range []func(context.Context, string) (*Conn, error){r.cache.Get, r.cache.Get, r.cache.Await} {
		r.running.Go(func() {
			for pace := time.Tick(200 * time.Microsecond); ctx.Err() == nil; <-pace {
				client, err := get(ctx, "vault")
				if err == nil {
					_, err = askVersion(ctx, client)
				}
				expected := err == nil || ctx.Err() != nil || errors.Is(err, ErrNoAnswer) ||
					status.Code(err) == codes.Unavailable || status.Code(err) == codes.Aborted
				assert.True(t, expected, "a caller got %v", err)
			}
		})
	}
	return r
}

func (r *providerRace) do(step, path string) {
	p := r.reachable[path]
	switch {
	case step == "settle":
		r.settle()
		return
	case step == "start":
		p, err := provider.Start(path)
		require.NoError(r.t, err)
		r.all, r.reachable[path], r.well[path] = append(r.all, p), p, true
		return
	case p == nil:
		return
	case step == "fail":
		p.Fail(status.Error(codes.Aborted, "told to fail"))
		delete(r.well, path)
		return
	case step == "stop":
		p.Stop()
	case step == "kill":
		p.Kill()
	case step == "unlink":
		require.NoError(r.t, os.RemoveAll(filepath.Dir(path)))
	}
	delete(r.reachable, path)
	delete(r.well, path)
}

func (r *providerRace) settle() {
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		client, err := r.cache.Get(r.bed.ctx, "vault")
		if len(r.reachable) == 0 {
			assert.ErrorIs(t, err, ErrNoAnswer)
		}
		if len(r.well) == 0 {
			return
		}
		require.NoError(t, err)
		path, err := askVersion(r.bed.ctx, client)
		require.NoError(t, err)
		assert.True(t, r.well[path])
		status := r.cache.List()[0]
		assert.True(t, status.Up && status.Socket == path, "%+v", status)
	}, waitLimit, time.Millisecond)
}

// checkStory checks that each event is a change of the state that those before it left.
func (r *providerRace) checkStory() {
	at, previous := "", ""
	for i, e := range r.bed.seen() {
		where := fmt.Sprintf("event %d of %v", i, r.bed.seenNames())
		switch e := e.(type) {
		case event.ProviderFound:
			require.Contains(r.t, []string{"", e.Socket}, at, where)
			require.NotContains(r.t, []string{"ProviderFound", "ProviderMoved"}, previous, where)
			at = e.Socket
		case event.ProviderMoved:
			require.Equal(r.t, at, e.From, where)
			require.NotEqual(r.t, at, e.Socket, where)
			require.Contains(r.t, []string{"ClientEvicted", "ProviderLost"}, previous, where)
			at = e.Socket
		case event.ProviderLost:
			require.Equal(r.t, "ClientEvicted", previous, where)
		case event.ProviderUnhealthy:
			require.Contains(r.t, []string{"ProviderFound", "ProviderMoved"}, previous, where)
		case event.ClientEvicted:
			require.Equal(r.t, at, e.Socket, where)
		}
		previous = event.Name(e)
	}
}

func (r *providerRace) stop() {
	r.cancel()
	r.running.Wait()
	for _, p := range r.all {
		p.Kill()
	}
	assert.NoError(r.t, os.RemoveAll(r.bed.root))
}
