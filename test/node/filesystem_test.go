package node

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
)

func TestFilesystemCountsRequestsAndFailsOnDemand(t *testing.T) {
	b := newBed(t, driver.Staging)
	assert.Empty(t, b.volume.Stats().Ops)

	b.volume.SetFaults(filesystem.Faults{Errno: unix.EHOSTDOWN})
	require.ErrorIs(t, unix.Statfs(b.target, new(unix.Statfs_t)), unix.EHOSTDOWN)
	b.volume.SetFaults(filesystem.Faults{})
	require.NoError(t, unix.Statfs(b.target, new(unix.Statfs_t)))
	assert.Equal(t, map[filesystem.Op]int{filesystem.Statfs: 2}, b.volume.Stats().Ops)

	_, err := os.ReadDir(b.target)
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(b.target+"/new", 0o755))
	assert.Positive(t, b.volume.Stats().Ops[filesystem.List])
	assert.Equal(t, 1, b.volume.Stats().Ops[filesystem.Mutate])
}

// hang blocks a read in the container, and returns the channel of its result.
func hang(t *testing.T, b bed, c *Container) <-chan error {
	b.volume.SetFaults(filesystem.Faults{Hang: true})
	result := make(chan error, 1)
	go func() {
		_, err := c.Read("/data/dir/file")
		result <- err
	}()
	Eventually(t, "a request to hang", func() bool { return b.volume.Stats().Hanging == 1 })
	return result
}

func TestHungRequestGoesOnWhenReleased(t *testing.T) {
	b := newBed(t, driver.Staging)
	c := b.start()
	result := hang(t, b, c)
	require.NoError(t, c.Write("/elsewhere", "other commands still run"))
	assert.Empty(t, result)
	b.volume.SetFaults(filesystem.Faults{})
	assert.NoError(t, <-result)
}

func TestNothingOutlivesANodeWithAHungVolume(t *testing.T) {
	var b bed
	var c *Container
	var daemon filesystem.Daemon
	t.Cleanup(func() { // Registered first, so it runs last.
		if c == nil {
			return
		}
		daemon.Await()
		assert.NoDirExists(t, b.Dir)
		assert.NoDirExists(t, fmt.Sprint("/proc/", c.PID()))
		assert.Empty(t, b.Mounts())
	})
	b = newBed(t, driver.Staging)
	daemon, c = b.volume.Daemons()[0], b.start()
	hang(t, b, c)
}
