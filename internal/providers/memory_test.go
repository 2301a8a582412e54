package providers

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestOldPathIsRememberedAndACleanExitLeavesNothing(t *testing.T) {
	b := newBed(t)
	m, _ := b.moved()
	d := b.driver()
	b.requireAnswer(d, b.new)
	m.stop()
	b.requireFiles(b.old)
	b.requireAnswer(b.driver(), b.new)
	b.requireStuck(d)
	assert.Equal(t, []OldSocket{served(b.old)}, b.start().OldSockets())
	b.requireAnswer(d, b.new)
}

func TestMoveWhileTheMonitorIsStoppedIsNoticed(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.old)
	b.start().stop()
	p.Stop()
	b.provider(b.new)
	m := b.start()
	assert.Equal(t, []OldSocket{served(b.old)}, m.OldSockets())
	assert.Len(t, logged[event.ProviderMoved](m), 1)
}

func TestWhatAKilledRunLeftIsRemovedWhileTheProviderIsAway(t *testing.T) {
	b := newBed(t)
	m, p := b.moved()
	m.stop()
	p.Stop()
	b.provider(b.old).Kill()
	m = b.start()
	b.requireFiles(b.old)
	b.provider(b.new)
	m.awaitOld(served(b.old))
}

func TestCleanExitRemovesADeadSocketThatWasNotServedYet(t *testing.T) {
	b := newBed(t)
	b.settle = time.Hour
	p := b.provider(b.old)
	b.provider(b.new)
	m := b.start()
	p.Kill()
	m.awaitSeen(b.new, true)
	m.stop()
	b.requireFiles(b.old)
}

func TestProviderThatIsDownStaysDownAcrossARestart(t *testing.T) {
	b := newBed(t)
	b.opts.Serve = false
	p := b.provider(b.new)
	m := b.start()
	p.Stop()
	m.awaitSeen(b.new, false)
	since := m.opts.Cache.List()[0].Since
	m.stop()

	m = b.start()
	list := m.opts.Cache.List()
	require.Len(t, list, 1)
	assert.Equal(t, clients.Status{Name: "vault", Socket: b.new, Since: list[0].Since}, list[0])
	assert.True(t, since.Equal(list[0].Since))
	b.until(func() bool { return len(logged[event.ProviderLost](m)) == 1 })
}

func TestMonitorThatCannotSeeAProviderDoesNotCallItDown(t *testing.T) {
	b := newBed(t)
	m, _ := b.moved()
	m.stop()
	dirs := b.cache.Dirs
	b.cache.Dirs = dirs[:1]
	assert.Empty(t, b.start().opts.Cache.List())

	require.NoError(t, os.Rename(dirs[0], b.root+"/not-mounted-1"))
	require.NoError(t, os.Rename(dirs[1], b.root+"/not-mounted-2"))
	b.cache.Dirs = dirs
	assert.Empty(t, b.start().opts.Cache.List())
	assert.FileExists(t, b.opts.StateDir+"/providers/vault.json")
}

func TestWithoutServingAMoveIsReportedUntilItIsUndone(t *testing.T) {
	b := newBed(t)
	b.opts.Serve = false
	m, _ := b.moved()
	m.lookAgain()
	b.requireFiles(b.old)
	assert.Equal(t, []event.OldSocketNotServed{{Provider: event.Provider{Name: "vault", Socket: b.new}, Path: b.old, Detail: remedies}},
		logged[event.OldSocketNotServed](m))
	m.stop()

	m = b.start()
	assert.Equal(t, []OldSocket{unserved(b.old)}, m.OldSockets())
	b.provider(b.old)
	m.awaitOld()
	assert.Len(t, logged[event.OldSocketReleased](m), 1)
}

func TestRestartOfTheDriverEndsTheReportUnlessADeadSocketMisledIt(t *testing.T) {
	b := newBed(t)
	b.opts.Serve = false
	// The kernel's clock for files is coarse, and would put a restart that is this quick before the move.
	startDriver := func() {
		b.provider(b.opts.DriverSocket)
		require.NoError(t, os.Chtimes(b.opts.DriverSocket, time.Now(), time.Now()))
	}
	b.provider(b.old).Kill()
	b.provider(b.new)
	m := b.start()
	startDriver()
	m.lookAgain()
	assert.Equal(t, []OldSocket{unserved(b.old)}, m.OldSockets())
	require.NoError(t, os.Remove(b.old))
	m.lookAgain()
	assert.Equal(t, []OldSocket{unserved(b.old)}, m.OldSockets())
	m.stop()

	startDriver()
	assert.Empty(t, b.start().OldSockets())
}

func TestPathThatTheDriverFoundWhileTheMonitorWasStoppedIsServed(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.old)
	m := b.start()
	p.Stop()
	m.awaitSeen(b.old, false)
	m.stop()

	p, d := b.provider(b.old), b.driver()
	b.provider(b.opts.DriverSocket)
	require.NoError(t, os.Chtimes(b.opts.DriverSocket, time.Now(), time.Now()))
	b.requireAnswer(d, b.old)
	p.Stop()
	require.NoError(t, os.Chtimes(b.root+"/old", time.Now(), time.Now())) // the kernel's clock for files is coarse
	b.provider(b.new)
	require.Equal(t, []OldSocket{served(b.old)}, b.start().OldSockets())
	b.requireAnswer(d, b.new)
}

func TestPathThatARollbackLeavesIsReportedUntilItIsForgotten(t *testing.T) {
	b := newBed(t)
	b.opts.Serve = false
	m, p := b.moved()
	p.Stop()
	b.provider(b.old)
	m.awaitOld(unserved(b.new))
	m.requireForget(OldSocketsForgotten)
}

func TestUnreadableFileIsKeptAndReported(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{"damaged": `{"version":1,"da`, "later": `{"version":2,"data":{}}`} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			file := b.opts.StateDir + "/providers/vault.json"
			require.NoError(t, os.MkdirAll(b.opts.StateDir+"/providers", 0o700))
			require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
			m, _ := b.moved()
			kept, err := os.ReadFile(file)
			require.NoError(t, err)
			assert.Equal(t, text, string(kept))
			assert.Len(t, logged[event.StateFailed](m), 1)

			require.NoError(t, os.Remove(file))
			m.lookAgain()
			m.stop()
			assert.Equal(t, []OldSocket{served(b.old)}, b.start().OldSockets())
		})
	}
}

// A later release must go on reading this.
func TestVersion1FileIsRead(t *testing.T) {
	b := newBed(t)
	require.NoError(t, os.MkdirAll(b.opts.StateDir+"/providers", 0o700))
	require.NoError(t, os.WriteFile(b.opts.StateDir+"/providers/vault.json", []byte(`{"version":1,"data":{"socket":"`+b.new+
		`","downSince":"2026-01-02T03:04:05Z","paths":{"`+b.old+`":{"emptySince":"2026-01-01T00:00:00Z"},"`+b.new+`":{}}}}`), 0o600))
	m := b.start()
	assert.Equal(t, []clients.Status{{Name: "vault", Socket: b.new, Since: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}}, m.opts.Cache.List())
	b.provider(b.new)
	m.awaitOld(served(b.old))
}

func (m *monitor) requireForget(want Outcome) {
	m.b.t.Helper()
	outcome, err := m.Forget(m.b.ctx, "vault")
	require.NoError(m.b.t, err)
	require.Equal(m.b.t, want, outcome)
	m.lookAgain()
	require.Empty(m.b.t, m.OldSockets())
}

func TestRetiredProviderIsForgottenWithItsDeadSocket(t *testing.T) {
	b := newBed(t)
	m, p := b.moved()
	p.Kill()
	m.requireForget(Forgotten)
	m.requireForget(NotKnown)
	assert.Empty(t, m.opts.Cache.List())
	b.requireFiles(b.old)
	b.requireFiles(b.new)
	m.stop()

	m = b.start()
	assert.Empty(t, m.opts.Cache.List())
	b.provider(b.new)
	m.awaitSeen(b.new, true)
	m.lookAgain()
	assert.Empty(t, m.OldSockets())
}

func TestOfAProviderThatAnswersOnlyTheOldSocketsAreForgotten(t *testing.T) {
	b := newBed(t)
	first, _ := b.moved()
	b.opts.Serve = false
	second := b.start()
	second.requireForget(OldSocketsForgotten)
	first.requireForget(OldSocketsForgotten)
	b.requireFiles(b.old)
	b.requireAnswer(b.driver(), b.new)
	assert.Empty(t, b.start().OldSockets())
}

func TestHungProviderIsNotForgotten(t *testing.T) {
	b := newBed(t)
	hung, err := net.Listen("unix", b.new)
	require.NoError(t, err)
	defer func() { assert.NoError(t, hung.Close()) }()
	b.start().requireForget(OldSocketsForgotten)
}

func TestForgetRefusesWhatWouldComeBackOrIsNoName(t *testing.T) {
	b := newBed(t)
	b.opts.Moved = []string{"vault"}
	b.provider(b.new)
	m := b.start()
	for name, hint := range map[string]string{"vault": "--moved-providers", "../vault": "not a provider's name", "": "not a provider's name"} {
		_, err := m.Forget(b.ctx, name)
		assert.ErrorContains(t, err, hint)
	}
	assert.Equal(t, []OldSocket{served(b.old)}, m.OldSockets())
}
