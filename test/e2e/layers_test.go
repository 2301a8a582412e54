package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The driver mounts a filesystem and binds one of its directories over it. Without the top mount a pod would see all the rest.
func TestWhatOneAnsweredCallMountedStays(t *testing.T) {
	for name, earlier := range map[string][]driver.Fault{
		"at the first attempt":        nil,
		"after a call that timed out": {{Kind: driver.Fail, Code: codes.DeadlineExceeded, Times: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachFUSEMode(t, func(t *testing.T, config driver.Config) {
				b := newBed(t, config, "--poll-interval=20ms")
				v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeySubdirectory: "dir"}})
				pod := b.NewPod(v)
				c := pod.Start(node.Mount{Volume: v, Path: "/data"})
				host, inside := b.Mounts().Shape(), c.Mounts().Shape()
				assert.Len(t, b.Mounts().At(firstPath(v, pod)), 2)

				b.driver.Inject(earlier...)
				b.killAndRecover(v)
				b.awaitTicks(3)
				b.restart()
				b.awaitTicks(3)
				assert.Equal(t, host, b.Mounts().Shape())
				assert.Equal(t, inside, c.Mounts().Shape())
				reads(t, c, "/data/file", "sub")
				reads(t, b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"}), "/data/file", "sub")
				assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
			})
		})
	}
}
