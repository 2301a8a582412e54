package proc

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestDescriptorsThatOnlyReadAreLeftOut(t *testing.T) {
	path := t.TempDir() + "/file"
	for flags, want := range map[int]bool{unix.O_RDONLY: false, unix.O_WRONLY: true, unix.O_RDWR: true} {
		file, err := os.OpenFile(path, flags|unix.O_CREAT, 0o600)
		require.NoError(t, err)
		fds, err := writableFDs(t.Context(), os.Getpid())
		require.NoError(t, err)
		if want {
			assert.Contains(t, fds, int(file.Fd()))
		} else {
			assert.NotContains(t, fds, int(file.Fd()))
		}
		require.NoError(t, file.Close())
	}
}

func TestSearchThatIsCutShortGivesNoAnswer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	question := Question{Devices: []uint64{1}, Found: func(sign string) { t.Error(sign) }}
	assert.ErrorIs(t, FindWriters(ctx, []Question{question}, nil, func(int) {}), context.Canceled)
}
