//go:build real

package real

import (
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// applications are three pods on one volume. The two with SQLite share their database.
type applications struct {
	volume *node.Volume
	web    *nginx
	keeper *sqlite // keeps the database open
	opener *sqlite // opens it for each transaction
}

func (b *bed) startApplications(v *node.Volume) applications {
	apps := applications{volume: v, web: b.nginx(v), keeper: b.sqlite(v, keepsOpen), opener: b.sqlite(v, reopens)}
	b.agree()
	return apps
}

// reopenAfterRepair follows the applications from a remount until all is well.
// One works again by itself, and two are named until they have reopened their files.
func (b *bed) reopenAfterRepair(apps applications) {
	b.t.Helper()
	assert.Regexp(b.t, `nginx.*/data/access\.log`, b.awaitOpenFiles(apps.web.Pod))
	assert.Regexp(b.t, `sqlite3.*`+apps.keeper.file, b.awaitOpenFiles(apps.keeper.Pod))
	b.awaitWorking(apps.opener.Use)
	b.agree()

	apps.web.reopenLog()
	node.AwaitCount[event.PodRecovered](b.monitor, 1, about(apps.web.Pod))
	b.agree()
	assert.Empty(b.t, node.All[event.PodRecovered](b.monitor, about(apps.keeper.Pod)))

	require.NoError(b.t, apps.keeper.reconnect())
	node.AwaitCount[event.PodRecovered](b.monitor, 1, about(apps.keeper.Pod))
	b.allIsWell()
}

// insertSideBySide has every pod with SQLite commit rows at once, with only its locks to keep them apart.
func (b *bed) insertSideBySide(rows int) {
	var writers sync.WaitGroup
	for _, s := range b.databases {
		writers.Go(func() {
			for range rows {
				// One may give up waiting for the lock.
				assert.EventuallyWithT(b.t, func(t *assert.CollectT) { assert.NoError(t, s.insert()) }, node.WaitLimit, 10*time.Millisecond)
			}
		})
	}
	writers.Wait()
}
