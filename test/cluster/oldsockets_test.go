//go:build cluster

package cluster

import (
	"context"
	"io/fs"
	"os"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// stuckDriverIsCured has three providers move before the chart is installed. "killed"
// leaves a dead socket. "clean" and "returning" leave none, and are named in the values.
func stuckDriverIsCured(l lab) {
	const oldDir, newDir = "/var/lib/old-providers", "/run/new-providers"
	path := func(dir, name string) string { return l.onNode(dir + "/" + name + ".sock") }
	running := map[string]*provider.Provider{}
	start := func(dir, name string) {
		p, err := provider.Start(path(dir, name))
		require.NoError(l, err)
		l.Cleanup(p.Kill)
		running[name] = p
	}
	requireAnswers := func(d *provider.Driver) {
		l.Helper()
		ctx, cancel := context.WithTimeout(l.ctx, waitLimit)
		defer cancel()
		for name, p := range running {
			from, err := d.Ask(ctx, name)
			require.NoError(l, err, name)
			require.Equal(l, p.Path(), from)
		}
	}
	l.uninstall()

	driver := provider.NewDriver(l.onNode(oldDir), l.onNode(newDir))
	defer driver.Close()
	for _, name := range []string{"killed", "clean", "returning"} {
		start(oldDir, name)
	}
	requireAnswers(driver)
	running["killed"].Kill()
	for name, p := range running {
		p.Stop()
		start(newDir, name)
		require.NoError(l, driver.AwaitStuck(l.ctx, name))
	}
	require.Equal(l, socket.Dead, socket.OccupantOf(path(oldDir, "killed")))
	require.Equal(l, socket.Nothing, socket.OccupantOf(path(oldDir, "clean")))
	access := socket.Access{Mode: 0o660, UID: 1234, GID: 5678}
	require.NoError(l, os.Chown(path(newDir, "clean"), access.UID, access.GID))
	require.NoError(l, os.Chmod(path(newDir, "clean"), access.Mode))

	values := []string{"providers.serveOldSockets=true", "providers.dirs={" + newDir + "," + oldDir + "}"}
	l.install(append(values, "providers.moved={clean,returning}")...)
	requireAnswers(driver)
	file, err := os.Lstat(path(oldDir, "clean"))
	require.NoError(l, err)
	assert.Equal(l, fs.ModeSocket, file.Mode().Type())
	assert.Equal(l, access, socket.AccessOf(file))
	assert.Empty(l, logged[event.ProviderMoved](l))
	assert.Regexp(l, oldDir+`/killed.sock +served`, l.inMonitor("status"))

	running["returning"].Stop()
	start(oldDir, "returning")
	requireAnswers(driver)
	l.await("the path that the rollback left to be served", func() bool { return socket.HasStandIn(path(newDir, "returning")) })

	// The names are dropped, and no dead socket is left, so the successor has only the state directory to go by.
	before := *l.monitorUID
	l.install(values...)
	require.NotEqual(l, before, *l.monitorUID)
	requireAnswers(driver)
	assert.Empty(l, logged[event.ProviderMoved](l))
	assert.Empty(l, logged[event.OldSocketNotServed](l))

	// Each of the others rolls back and forward again, under the successor.
	for _, dir := range []string{oldDir, newDir} {
		for _, name := range []string{"killed", "clean"} {
			running[name].Stop()
			start(dir, name)
		}
		requireAnswers(driver)
	}

	l.uninstall()
	restarted := provider.NewDriver(l.onNode(oldDir), l.onNode(newDir))
	defer restarted.Close()
	requireAnswers(restarted)
	for dir, want := range map[string]int{oldDir: 1, newDir: 2} {
		entries, err := os.ReadDir(l.onNode(dir))
		require.NoError(l, err)
		assert.Len(l, entries, want, "only the providers' own sockets are left in %s", dir)
	}
}
