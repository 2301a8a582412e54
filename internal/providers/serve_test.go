package providers

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
	mock "github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestDriverFollowsAProviderThatMoves(t *testing.T) {
	t.Parallel()
	for name, move := range map[string]func(b *bed, m *monitor, p *mock.Provider){
		"after a clean exit": func(b *bed, _ *monitor, p *mock.Provider) { p.Stop(); b.provider(b.new) },
		"after a kill":       func(b *bed, _ *monitor, p *mock.Provider) { p.Kill(); b.provider(b.new) },
		"with both running for a while": func(b *bed, m *monitor, p *mock.Provider) {
			before := b.lstat(b.old)
			b.provider(b.new)
			m.lookAgain()
			require.True(b.t, os.SameFile(before, b.lstat(b.old)), "a provider that listens was displaced")
			p.Stop()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEitherOrder(t, func(t *testing.T, b *bed) {
				p, other := b.provider(b.old), b.provider(b.root+"/old/other.sock")
				others := b.lstat(other.Path())
				m, d := b.start(), b.driver()
				b.requireAnswer(d, b.old)
				move(b, m, p)
				m.awaitOld(served(b.old))
				b.requireAnswer(d, b.new)

				assert.Equal(t, fs.ModeSocket, b.lstat(b.old).Mode().Type())
				assert.True(t, os.SameFile(others, b.lstat(other.Path())))
				b.requireFiles(b.old, "other.sock", "vault.sock")
				b.requireFiles(b.new, "vault.sock")
				at := event.Provider{Name: "vault", Socket: b.new}
				assert.Equal(t, []event.ProviderMoved{{Provider: at, From: b.old}}, logged[event.ProviderMoved](m))
				assert.Equal(t, []event.OldSocketServed{{Provider: at, Path: b.old}}, logged[event.OldSocketServed](m))
			})
		})
	}
}

func TestMoveIsFollowedByPollingAlone(t *testing.T) {
	b := newBed(t)
	b.cache.PollOnly, b.cache.PollInterval = true, 5*time.Millisecond
	b.moved()
	b.requireAnswer(b.driver(), b.new)
}

func TestOldSocketHasTheProvidersOwnerAndMode(t *testing.T) {
	b := newBed(t)
	b.moved()
	want := socket.Access{Mode: 0o660, UID: 1234, GID: 5678}
	if err := os.Chown(b.new, want.UID, want.GID); err != nil {
		sandbox.Missing(t, "the right to give a file away")
	}
	require.NoError(t, os.Chmod(b.new, want.Mode))
	b.until(func() bool { return socket.AccessOf(b.lstat(b.old)) == want })
}

func TestOwnSocketIsNeverTakenForTheProvider(t *testing.T) {
	b := newBed(t)
	m, p := b.moved()
	onlooker := b.start()
	for _, m := range []*monitor{m, onlooker} {
		m.awaitSeen(b.new, true)
	}
	p.Kill()
	for _, m := range []*monitor{m, onlooker} {
		m.awaitSeen(b.new, false)
	}
	assert.Len(t, logged[event.ProviderMoved](m), 1)
	assert.Empty(t, logged[event.ProviderMoved](onlooker))
}

func TestRollbackTakesThePathBackForGood(t *testing.T) {
	inEitherOrder(t, func(t *testing.T, b *bed) {
		m, p := b.moved()
		d := b.driver()
		b.requireAnswer(d, b.new)
		client, err := d.Client("vault")
		require.NoError(t, err)
		p.Hang()
		inFlight := make(chan error, 1)
		go func() { _, err := client.Mount(b.ctx, &v1alpha1.MountRequest{}); inFlight <- err }()
		b.until(func() bool { return p.Calls().Mount == 1 })

		back := b.provider(b.old)
		theirs := b.lstat(b.old)
		m.awaitOld()
		p.Resume()
		require.NoError(t, <-inFlight)
		assert.Equal(t, 1, p.Calls().Mount)
		m.draining.Wait() // so the driver's connection no longer passes through us
		b.requireAnswer(d, b.old)

		p.Stop()
		m.awaitOld(served(b.new))
		assert.True(t, os.SameFile(theirs, b.lstat(b.old)))
		back.Kill()
		m.awaitSeen(b.old, false)
		m.lookAgain()
		m.stop()
		b.start().stop()
		assert.True(t, os.SameFile(theirs, b.lstat(b.old)))
		b.requireFiles(b.new)
	})
}

func TestProviderThatNeedsAnEmptyPathCanRollBack(t *testing.T) {
	b := newBed(t)
	m, p := b.moved()
	d := b.driver()
	b.requireAnswer(d, b.new)
	p.Stop()
	m.awaitOld()
	back, err := mock.StartIfFree(b.old)
	require.NoError(t, err)
	defer back.Kill()
	b.requireAnswer(d, b.old)
}

func TestDriverWaitsThroughARestartOfTheMovedProvider(t *testing.T) {
	b := newBed(t)
	b.settle = time.Hour // so only the connection that is open can carry the last call
	b.provider(b.old).Kill()
	p := b.provider(b.new)
	m, d := b.start(), b.driver()
	b.requireAnswer(d, b.new)
	p.Kill()
	m.awaitOld()
	b.requireFiles(b.old)
	b.provider(b.new)
	b.requireAnswer(d, b.new)
}

func TestProviderThatFailsItsHealthCheckIsStillServed(t *testing.T) {
	b := newBed(t)
	b.cache.HealthInterval = 5 * time.Millisecond
	m, p := b.moved()
	p.Fail(status.Error(codes.Internal, "sealed"))
	m.awaitSeen(b.new, false)
	assert.Equal(t, []OldSocket{served(b.old)}, m.OldSockets())
}

func TestSocketThatAnExitingProviderUnlinksComesBack(t *testing.T) {
	b := newBed(t)
	slow := b.provider(b.old)
	m := b.start()
	require.NoError(t, os.Remove(b.old))
	b.provider(b.new)
	m.awaitOld(served(b.old))
	slow.Stop()
	b.awaitStandIn(b.old)
	b.requireAnswer(b.driver(), b.new)
}

func TestPathIsLeftAloneBetweenAProvidersRemoveAndItsListen(t *testing.T) {
	b := newBed(t)
	b.settle = time.Hour
	b.provider(b.old).Kill()
	b.provider(b.new)
	m := b.start()
	require.NoError(t, os.Remove(b.old))
	m.reconcile(b.ctx, b.settle)
	back, err := mock.StartIfFree(b.old)
	require.NoError(t, err)
	defer back.Kill()
	m.awaitOld()
}

func TestMoveBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*bed, *mock.Provider){
		"a dead socket is evidence": func(_ *bed, p *mock.Provider) { p.Kill() },
		"a name is given":           func(b *bed, p *mock.Provider) { p.Stop(); b.opts.Moved = []string{"absent", "vault"} },
	} {
		t.Run(name, func(t *testing.T) {
			inEitherOrder(t, func(t *testing.T, b *bed) {
				b.cache.Dirs = append(b.cache.Dirs, b.root+"/missing")
				p, d := b.provider(b.old), b.driver()
				b.requireAnswer(d, b.old)
				prepare(b, p)
				b.provider(b.new)
				b.provider(b.root + "/new/other.sock")
				b.requireStuck(d)
				m := b.start()
				assert.Equal(t, []OldSocket{served(b.old)}, m.OldSockets())
				b.requireAnswer(d, b.new)
				b.requireFiles(b.old, "vault.sock")
				assert.Empty(t, logged[event.ProviderMoved](m))
			})
		})
	}
}

func TestTwoNamesOfOneDirectory(t *testing.T) {
	b := newBed(t)
	for _, dir := range []string{"old", "new"} {
		require.NoError(t, os.Symlink(dir, b.root+"/also-"+dir))
		b.cache.Dirs = append(b.cache.Dirs, b.root+"/also-"+dir)
	}
	b.opts.Moved = []string{"vault"}
	p := b.provider(b.new)
	m := b.start()
	assert.Equal(t, []OldSocket{served(b.old)}, m.OldSockets())
	p.Stop()
	m.lookAgain()
	b.requireFiles(b.new)
	m.stop()

	b.cache.Dirs, b.opts.Moved = b.cache.Dirs[2:], nil
	b.provider(b.new)
	m = b.start()
	assert.Equal(t, []OldSocket{served(b.root + "/also-old/vault.sock")}, m.OldSockets())
	assert.Empty(t, logged[event.ProviderMoved](m))
}

func TestDirectoryThatIsDeletedAndMadeAgain(t *testing.T) {
	b := newBed(t)
	m, _ := b.moved()
	require.NoError(t, os.Rename(filepath.Dir(b.old), b.root+"/trash"))
	require.NoError(t, os.RemoveAll(b.root+"/trash"))
	b.until(func() bool { return !m.OldSockets()[0].Served })
	assert.Contains(t, m.OldSockets()[0].Detail, "its directory is missing")
	require.NoError(t, os.Mkdir(filepath.Dir(b.old), 0o755))
	m.awaitOld(served(b.old))
	b.requireAnswer(b.driver(), b.new)
}

func TestWhatIsNoDeadSocketIsLeftAndReported(t *testing.T) {
	t.Parallel()
	for detail, put := range map[string]func(path string) error{
		"other than a socket": func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"a link to /nowhere":  func(path string) error { return os.Symlink("/nowhere", path) },
	} {
		t.Run(detail, func(t *testing.T) {
			b := newBed(t)
			b.opts.Moved = []string{"vault"}
			b.provider(b.new)
			require.NoError(t, put(b.old))
			before := b.lstat(b.old)
			m := b.start()
			m.lookAgain()
			assert.True(t, os.SameFile(before, b.lstat(b.old)))
			reports := logged[event.OldSocketNotServed](m)
			require.Len(t, reports, 1)
			assert.Contains(t, reports[0].Detail, detail)
			require.NoError(t, os.Remove(b.old))
			m.awaitOld(served(b.old))
		})
	}
}

func TestSecondMonitorTakesOverFromTheFirst(t *testing.T) {
	b := newBed(t)
	first, _ := b.moved()
	d := b.driver()
	b.requireAnswer(d, b.new)
	before := b.lstat(b.old)
	second := b.start()
	assert.Equal(t, []OldSocket{{Provider: "vault", Path: b.old, Served: true, Detail: "by another monitor"}}, second.OldSockets())
	b.start().stop()
	assert.True(t, os.SameFile(before, b.lstat(b.old)))

	first.stop()
	second.awaitOld(served(b.old))
	b.requireAnswer(d, b.new)
	assert.Empty(t, logged[event.ProviderMoved](second))
}
