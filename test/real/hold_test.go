//go:build real

package real

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

var withHold = fmt.Sprintf("drivers: {%s: {hold: 2m}}", driver.DefaultName)

// readBlocks is the length of each reader's file.
const readBlocks = 2

// readVolume is a volume with a reader of each way, each on a file of its own.
type readVolume struct {
	*node.Volume
	kind    fuseKind
	readers []node.Reader
}

// newHeldVolumes makes a bed with a volume of each kind, all of which must have one mode.
func newHeldVolumes(t *testing.T, kinds ...fuseKind) (b *bed, volumes []readVolume) {
	sandbox.NeedOffline(t)
	sandbox.NeedFUSE(t)
	var servers []*server
	for _, kind := range kinds {
		sandbox.NeedProgram(t, kind.program)
		servers = append(servers, kind.serve(t))
	}
	b = newBed(t, kinds[0].mode, withHold)
	for i, kind := range kinds {
		v := readVolume{Volume: b.volumeOn(servers[i], "data", map[string]string{driver.KeyProgram: kind.program}), kind: kind}
		for j := range app.Ways() {
			name := fmt.Sprint("file", j)
			require.NoError(t, os.WriteFile(filepath.Join(servers[i].root, "data", name), app.Pattern(name, readBlocks), 0o644))
		}
		pod := b.NewPod(v.Volume)
		for j, way := range app.Ways() {
			v.readers = append(v.readers, pod.StartReader(v.Volume, fmt.Sprint("file", j), way, 10*time.Millisecond))
		}
		b.AwaitConnectionsHeld(v.Volume)
		v.requireUnharmed(t, 0)
		volumes = append(volumes, v)
	}
	return b, volumes
}

// requireUnharmed waits until each reader has read all of its file again, past the kernel's cache.
func (v readVolume) requireUnharmed(t *testing.T, deaths int) {
	t.Helper()
	allowed := deaths * node.ErrorsPerHeldDeath(t)
	for _, r := range v.readers {
		reads := r.AwaitBlocks(2 * readBlocks)
		require.Zero(t, reads.Wrong, "wrong blocks by %s on %s after %d deaths", r.Way, v.kind.name, deaths)
		require.LessOrEqual(t, reads.Failed, allowed, "errors by %s on %s after %d deaths; the first: %s", r.Way, v.kind.name, deaths, reads.FirstError)
	}
}

// requireNoComplaint checks that the monitor took the readers to be well too, and ends them.
func (b *bed) requireNoComplaint(v readVolume) {
	b.t.Helper()
	assert.Empty(b.t, node.All[event.VolumeNotHeld](b.monitor, v.Match))
	assert.Empty(b.t, node.All[event.PodRestartNeeded](b.monitor, v.Match))
	for _, r := range v.readers {
		b.t.Logf("%s, by %s: %+v", v.kind.name, r.Way, r.Stop())
	}
	assert.Len(b.t, v.Daemons(), 1)
}

func TestHeldReadersSeeNothingOfAHundredKills(t *testing.T) {
	t.Parallel()
	for _, kind := range []fuseKind{rclone, s3fs, sshfs} {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			b, volumes := newHeldVolumes(t, kind)
			v := volumes[0]
			for deaths := 1; deaths <= 100; deaths++ {
				v.KillDaemon()
				node.AwaitCount[event.VolumeUnhealthy](b.monitor, deaths)
				if deaths > 5 {
					// The volume now counts as flapping, and this skips the wait. It fails if the repair came first.
					_ = b.Command("heal", v.Handle).Run()
				}
				node.AwaitCount[event.VolumeRecovered](b.monitor, deaths)
				v.requireUnharmed(t, deaths)
				b.AwaitConnectionsHeld(v.Volume)
			}
			b.requireNoComplaint(v)
		})
	}
}

func TestHeldReadersWaitForADriverThatIsAway(t *testing.T) {
	const away = 30 * time.Second
	t.Parallel()
	// One test for both drivers, so that they wait together however few tests may run at once.
	program, staged := newHeldVolumes(t, rclone, s3fs, sshfs)
	server, direct := newHeldVolumes(t, rcd)
	beds := map[*bed][]readVolume{program: staged, server: direct}
	for b, volumes := range beds {
		b.driver.Kill()
		node.AwaitCount[event.VolumeUnhealthy](b.monitor, len(volumes))
	}
	time.Sleep(away)
	for b, volumes := range beds {
		b.driver.Restart()
		node.AwaitCount[event.VolumeRecovered](b.monitor, len(volumes))
		for _, v := range volumes {
			v.requireUnharmed(t, 1)
			b.requireNoComplaint(v)
		}
	}
}
