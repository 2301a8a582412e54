package doctor

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAdviceForAStateDirectoryOnDiskNamesOnlyAPlaceInMemory(t *testing.T) {
	advise := func(dir string, inMemory ...string) Result {
		return assessDisk(dir, func(path string) bool { return slices.Contains(inMemory, path) })[0]
	}
	assert.Equal(t, "/run/csi-medic", advise("/var/lib/state", "/run/csi-medic", "/dev/shm/csi-medic").Values.StateDir)

	elsewhere := advise("/run/csi-medic", "/dev/shm/csi-medic")
	assert.Equal(t, "/dev/shm/csi-medic", elsewhere.Values.StateDir)
	assert.NotContains(t, elsewhere.Fix, "/run")

	nowhere := advise("/run/csi-medic")
	assert.Zero(t, nowhere.Values)
	assert.Contains(t, nowhere.Fix, "mount -t tmpfs")
}
