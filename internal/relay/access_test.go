package relay

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
)

func TestRelayIsNoEasierToReachThanTheProvider(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.first)
	require.NoError(t, os.Chmod(b.first, 0o666))
	b.start()
	assert.Equal(t, fs.FileMode(0o666), modeOf(b.relayed).Perm())

	require.NoError(t, os.Chmod(b.first, 0o660))
	b.until(func() bool { return modeOf(b.relayed).Perm() == 0o660 })

	p.Stop()
	require.NoError(t, os.Chmod(b.root+"/second", 0o700))
	b.provider(b.second)
	require.NoError(t, os.Chmod(b.second, 0o666))
	b.until(func() bool { return modeOf(b.relayed).Perm() == 0o600 })
}

func TestRelayHasTheProvidersOwner(t *testing.T) {
	b := newBed(t)
	b.provider(b.first)
	if err := os.Chown(b.first, 1234, 5678); err != nil {
		t.Skipf("files cannot be given away here: %v", err)
	}
	require.NoError(t, os.Chmod(b.first, 0o660))
	b.start()
	file, err := os.Lstat(b.relayed)
	require.NoError(t, err)
	assert.Equal(t, socket.Access{Mode: 0o660, UID: 1234, GID: 5678}, socket.AccessOf(file))
}

func TestDirectoryNarrowsAccess(t *testing.T) {
	access := func(mode fs.FileMode, uid, gid int) socket.Access {
		return socket.Access{Mode: mode, UID: uid, GID: gid}
	}
	for name, test := range map[string]struct{ socket, dir, want socket.Access }{
		"open to all":           {access(0o666, 7, 7), access(0o711, 0, 0), access(0o666, 7, 7)},
		"the same group":        {access(0o666, 0, 7), access(0o750, 0, 7), access(0o660, 0, 7)},
		"another group":         {access(0o666, 0, 7), access(0o750, 0, 8), access(0o600, 0, 7)},
		"a group is barred":     {access(0o666, 0, 7), access(0o705, 0, 8), access(0o600, 0, 7)},
		"the same owner":        {access(0o666, 7, 7), access(0o700, 7, 7), access(0o600, 7, 7)},
		"the owner is left out": {access(0o666, 7, 7), access(0o700, 0, 0), socket.Private()},
	} {
		assert.Equal(t, test.want, narrow(test.socket, test.dir), name)
	}
}
