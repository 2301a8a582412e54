package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestProgramWrittenForTheReleaseBuildsAndRepairsAMount(t *testing.T) {
	sandbox.Need(t)
	t.Parallel()
	program := filepath.Join(t.TempDir(), "importer")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", program, "./testdata/importer")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	output, err = exec.Command(program).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, `scratch is NotMounted
scratch works again after a remount
the new mount was unpublished
provider vault true true true
driver true true
watcher true
event RepairSkipped true
subprocess true
`, string(output))
}
