package sandbox

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMemoryCapKillsOnlyWhatGoesPastIt(t *testing.T) {
	limit := CapMemory(t, 32<<20)
	fill := func(size string) error {
		words := append(limit.Wrapper(), "dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs="+size)
		return exec.Command(words[0], words[1:]...).Run()
	}

	require.NoError(t, fill("16M"))
	assert.Zero(t, limit.Kills())
	assert.GreaterOrEqual(t, limit.Peak(), int64(16<<20))

	require.ErrorContains(t, fill("64M"), "killed")
	assert.Equal(t, 1, limit.Kills())
}
