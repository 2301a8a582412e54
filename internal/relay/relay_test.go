package relay

import (
	"context"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestRestartsAndMovesCostNoFailedCall(t *testing.T) {
	for name, pollOnly := range map[string]bool{"events": false, "poll only": true} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			b.opts.PollOnly = pollOnly
			p := b.provider(b.first)
			b.start()
			d := b.dial(b.relayed)
			for i := range 31 {
				require.Equal(t, p.Path(), b.who(d))
				require.Equal(t, 1, p.Calls().Version)
				if i%3 == 0 {
					p.Stop()
				} else {
					p.Kill()
				}
				p = b.provider([]string{b.first, b.second}[i/2%2])
			}
		})
	}
}

func TestCallsWaitWhileTheProviderIsAway(t *testing.T) {
	for name, interval := range map[string]time.Duration{"events": time.Hour, "poll only": 20 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			b.opts.PollInterval, b.opts.PollOnly = interval, interval < time.Hour
			b.start()
			p := b.provider(b.first)
			b.awaitSocket(b.relayed)
			d := b.dial(b.relayed)
			p.Stop()

			result := b.mount(d)
			ctx, cancel := context.WithTimeout(b.ctx, 50*time.Millisecond)
			defer cancel()
			_, err := d.Mount(ctx, &v1alpha1.MountRequest{})
			assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
			assert.Equal(t, fs.ModeSocket, modeOf(b.relayed).Type())

			b.provider(b.second)
			assert.NoError(t, <-result)
		})
	}
}

func TestDeliveredCallIsNeverSentTwice(t *testing.T) {
	b := newBed(t)
	p, standby := b.provider(b.first), b.provider(b.second)
	b.start()
	p.Hang()
	d := b.dial(b.relayed)
	result := b.mount(d)
	b.until(func() bool { return p.Calls().Mount == 1 })
	p.Kill()
	assert.Equal(t, codes.Unavailable, status.Code(<-result))
	assert.Equal(t, b.second, b.who(d))
	assert.Zero(t, standby.Calls().Mount)
}

func TestBigRepliesAndErrorsPass(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.first)
	b.start()
	d := b.dial(b.relayed)
	p.SetReplySize(16 << 20)
	reply, err := d.Mount(b.ctx, &v1alpha1.MountRequest{})
	require.NoError(t, err)
	assert.Equal(t, 16<<20, len(reply.GetFiles()[0].GetContents()))

	failure := status.Error(codes.Unavailable, "sealed")
	p.Fail(failure)
	_, err = d.Mount(b.ctx, &v1alpha1.MountRequest{})
	assert.EqualError(t, err, failure.Error())
	assert.Equal(t, 2, p.Calls().Mount)
}

func TestCleanExitCutsNobodyOff(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.second)
	stop := b.start()
	d := b.dial(b.relayed)
	p.Hang()
	result := b.mount(d)
	b.until(func() bool { return p.Calls().Mount == 1 })

	go stop()
	b.until(func() bool { return modeOf(b.relayed).Type() == fs.ModeSymlink })
	p.Resume()
	require.NoError(t, <-result)
	stop()
	b.requireLink(b.relayed, b.second)
	assert.Equal(t, b.second, b.who(d))

	b.start()
	assert.Equal(t, fs.ModeSocket, modeOf(b.relayed).Type())
	assert.Equal(t, b.second, b.who(b.dial(b.relayed)))
}

func TestExitDoesNotWaitForAnAbsentProvider(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.second)
	stop := b.start()
	p.Stop()
	result := b.mount(b.dial(b.relayed))
	stop()
	assert.Equal(t, codes.Unavailable, status.Code(<-result))
	b.requireLink(b.relayed, b.second)
}

func TestProviderThatIsAwayAtTheStartIsServed(t *testing.T) {
	for name, leave := range map[string]func(b *bed) (expected string){
		"after a kill of the relay":    func(b *bed) string { b.provider(b.relayed).Kill(); return b.first },
		"after a kill of the provider": func(b *bed) string { b.provider(b.second).Kill(); return b.second },
		"after a clean exit": func(b *bed) string {
			require.NoError(b.t, os.Symlink(b.second, b.relayed))
			return b.second
		},
	} {
		t.Run(name+", until it is back", func(t *testing.T) {
			b := newBed(t)
			leave(b)
			b.start()
			result := b.mount(b.dial(b.relayed))
			b.provider(b.second)
			assert.NoError(t, <-result)
		})
		t.Run(name+", until the exit", func(t *testing.T) {
			b := newBed(t)
			expected := leave(b)
			b.start()()
			b.requireLink(b.relayed, expected)
		})
	}
}

func TestRelayNeverTakesItselfForAProvider(t *testing.T) {
	for name, link := range map[string]func(b *bed) error{
		"a link to its socket":      func(b *bed) error { return os.Symlink(b.relayed, b.first) },
		"a hard link to its socket": func(b *bed) error { return os.Link(b.relayed, b.first) },
		"a link under another name": func(b *bed) error { return os.Symlink(b.relayed, b.root+"/first/other.sock") },
		"a link to its directory": func(b *bed) error {
			require.NoError(b.t, os.Remove(b.root+"/first"))
			return os.Symlink("relay", b.root+"/first")
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			p := b.provider(b.second)
			stop := b.start()
			require.NoError(t, link(b))
			p.Stop() // so that the next call must scan
			b.provider(b.second)
			assert.Equal(t, b.second, b.who(b.dial(b.relayed)))
			stop()
			b.requireLink(b.relayed, b.second)
			entries, err := os.ReadDir(b.root + "/relay")
			require.NoError(t, err)
			assert.Len(t, entries, 1)
		})
	}
}

func TestProviderReachedThroughTheLastExitsLinkIsFoundBehindIt(t *testing.T) {
	b := newBed(t)
	b.provider(b.second)
	require.NoError(t, os.Symlink(b.second, b.relayed))
	require.NoError(t, os.Symlink(b.relayed, b.first))
	stop := b.start()
	assert.Equal(t, b.second, b.who(b.dial(b.relayed)))
	stop()
	b.requireLink(b.relayed, b.second)
}

func TestNewSaysWhyItCannotServe(t *testing.T) {
	for want, dir := range map[string]func(b *bed) string{
		"that is the provider directory": func(b *bed) string { return b.root + "/second/" },
		"give the relay one of its own": func(b *bed) string {
			require.NoError(b.t, os.Symlink("first", b.root+"/link"))
			return b.root + "/link"
		},
		"not a directory":         func(b *bed) string { return b.provider(b.first).Path() },
		"choose a shorter one":    func(b *bed) string { return b.root + "/" + strings.Repeat("d", 100) },
		"another process listens": func(b *bed) string { b.provider(b.relayed); return b.root + "/relay" },
		"other than a socket": func(b *bed) string {
			require.NoError(b.t, os.WriteFile(b.relayed, nil, 0o600))
			return b.root + "/relay"
		},
	} {
		t.Run(want, func(t *testing.T) {
			b := newBed(t)
			_, err := New(dir(b), clients.NewProviders(b.opts), nil, nil)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestBlockedPathIsReportedAndRetried(t *testing.T) {
	b := newBed(t)
	b.opts.PollInterval = 5 * time.Millisecond
	b.start()
	require.NoError(t, os.WriteFile(b.relayed, nil, 0o600))
	b.provider(b.first)
	degraded, _ := (<-b.events).(event.WatchDegraded)
	assert.Equal(t, b.relayed, degraded.Path)
	assert.Contains(t, degraded.Error, "other than a socket")

	require.NoError(t, os.Remove(b.relayed))
	assert.Equal(t, event.WatchRestored{Source: event.SourceRelay, Path: b.relayed}, <-b.events)
	assert.Equal(t, b.first, b.who(b.dial(b.relayed)))
}

func TestRemovedRelayDirectoryIsMadeAgain(t *testing.T) {
	b := newBed(t)
	b.opts.PollInterval = 5 * time.Millisecond
	b.provider(b.first)
	b.start()
	require.NoError(t, os.Rename(b.root+"/relay", b.root+"/gone"))
	b.awaitSocket(b.relayed)
	assert.Equal(t, b.first, b.who(b.dial(b.relayed)))
}
