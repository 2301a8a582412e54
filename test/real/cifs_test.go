//go:build real

package real

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// cifsBed has one volume on Samba, under nginx and two pods with SQLite.
type cifsBed struct {
	*bed
	server *server
	applications
}

func newCIFSBed(t *testing.T) *cifsBed {
	t.Parallel()
	sandbox.NeedOffline(t)
	needFilesystem(t, "cifs")
	b := &cifsBed{server: serveSMB(t)}
	b.bed = newBed(t, driver.SMB, "")
	v := b.volumeOn(b.server, "data", map[string]string{driver.KeyShare: "root/"})
	v.MountFlags = []string{"nobrl"} // SQLite cannot work with the server's mandatory locks.
	b.applications = b.startApplications(v)
	return b
}

func TestCIFSServerThatIsDownIsReportedAndBlocksNothing(t *testing.T) {
	b := newCIFSBed(t)
	b.server.kill()
	b.awaitReason(b.volume, event.Unreachable)
	b.agree()

	status, output := b.check()
	assert.Equal(t, 1, status, output)
	b.monitor.Stop()
	b.startMonitor()
	node.Await[event.VolumeUnhealthy](b.monitor, b.volume.Match)
	b.agree()

	b.server.start()
	b.allIsWell()
}

func TestCIFSServerThatStallsIsReported(t *testing.T) {
	b := newCIFSBed(t)
	b.server.stall()
	b.awaitReason(b.volume, event.Unresponsive)
	b.agree()
	b.server.resume()
	b.allIsWell()
}

func TestCIFSPasswordThatHasChangedIsReported(t *testing.T) {
	b := newCIFSBed(t)
	b.server.setSMBPassword("second-password")
	b.server.kill() // A session outlives its password.
	b.server.start()
	b.awaitReason(b.volume, event.Unreachable, event.AccessDenied)
	b.agree()
	status, output := b.check()
	assert.Equal(t, 1, status, output)

	b.server.setSMBPassword(password)
	b.allIsWell()
}

func TestCIFSDirectoryThatIsDeletedIsReported(t *testing.T) {
	b := newCIFSBed(t)
	calls := b.mountCalls()
	require.NoError(t, os.RemoveAll(b.server.root+"/data"))
	b.awaitReason(b.volume, event.Deleted)
	b.awaitSkipped(b.volume, event.NotRepairable)
	b.agree()
	assert.Equal(t, calls, b.mountCalls())
}
