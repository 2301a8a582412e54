package mount

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

func entryAt(t *testing.T, path string) Entry {
	table, err := ReadTable(OwnTable)
	require.NoError(t, err)
	pile := table.Pile(path)
	require.Len(t, pile, 1)
	return pile[0]
}

func bothWaysToRestrict(t *testing.T, test func(*testing.T, func(*os.File, string, Propagation) error)) {
	t.Run("as this kernel does", func(t *testing.T) { test(t, Restrict) })
	t.Run("by remount", func(t *testing.T) { test(t, restrictByRemount) })
}

func TestRestrictedCloneHasTheOptionsAndPropagationAskedFor(t *testing.T) {
	bothWaysToRestrict(t, func(t *testing.T, restrict func(*os.File, string, Propagation) error) {
		for _, c := range []struct {
			source      uintptr
			asked, want string
			propagation Propagation
		}{
			{0, "ro,nosuid,nodev,noexec,relatime", "ro,nosuid,nodev,noexec,relatime", Private},
			{unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME, "rw,relatime", "rw,relatime", Slave},
			{unix.MS_NODIRATIME, "rw", "rw", Shared},
			{0, "rw,noatime,nodiratime,nosymfollow", "rw,noatime,nodiratime,nosymfollow", Private},
			{unix.MS_RDONLY | unix.MS_NOSYMFOLLOW, "rw,relatime", "ro,relatime,nosymfollow", Shared},
		} {
			source, target := mounted(t), mounted(t)
			require.NoError(t, unix.Mount("", target, "", unix.MS_PRIVATE, ""))
			require.NoError(t, os.Mkdir(source+"/later", 0o755))
			require.NoError(t, os.Mkdir(target+"/point", 0o755))
			require.NoError(t, unix.Mount("", source, "", unix.MS_SHARED, ""))
			require.NoError(t, unix.Mount("", source, "", unix.MS_REMOUNT|unix.MS_BIND|c.source, ""))
			before := entryAt(t, source)

			clone, err := Clone(source)
			require.NoError(t, err)
			require.NoError(t, restrict(clone, c.asked, c.propagation))
			point, err := Open(target + "/point")
			require.NoError(t, err)
			require.NoError(t, Attach(clone, point))
			require.NoError(t, point.Close())
			require.NoError(t, clone.Close())

			got := entryAt(t, target+"/point")
			assert.Equal(t, c.want, got.Options)
			assert.Equal(t, c.propagation, got.Propagation())
			assert.Equal(t, before, entryAt(t, source), "the source and its filesystem")
			require.NoError(t, unix.Mount("later", source+"/later", "tmpfs", 0, ""))
			later, err := Stat(target + "/point/later")
			require.NoError(t, err)
			assert.Equal(t, c.propagation != Private, later.Mounted, "whether a later mount reaches a clone that is %s", c.propagation)
		}
	})
}

func scratchTable(t *testing.T) (table Table, names []os.DirEntry) {
	ns, err := scratchNamespace()
	require.NoError(t, err)
	require.NoError(t, Within(ns, func(inside Namespace) (err error) {
		names, _ = os.ReadDir("/")
		table, err = ReadTable(inside.procPath("thread-self/mountinfo"))
		return err
	}))
	return table, names
}

func TestRemountLeavesNothingBehind(t *testing.T) {
	dir := mounted(t)
	require.NoError(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	require.NoError(t, os.WriteFile(dir+"/file", nil, 0o644))
	before, err := ReadTable(OwnTable)
	require.NoError(t, err)
	for _, path := range []string{dir, dir + "/file"} {
		clone, err := Clone(path)
		require.NoError(t, err)
		require.NoError(t, restrictByRemount(clone, "ro", Shared))
		require.NoError(t, clone.Close())
	}
	after, err := ReadTable(OwnTable)
	require.NoError(t, err)
	assert.Equal(t, before, after)
	table, names := scratchTable(t)
	assert.Len(t, table, 1)
	assert.Empty(t, names)
}

func TestMountThatReachesACloneAsideIsNotUnmountedWithIt(t *testing.T) {
	dir := mounted(t)
	require.NoError(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	require.NoError(t, os.Mkdir(dir+"/later", 0o755))
	clone, err := Clone(dir)
	require.NoError(t, err)
	defer clone.Close()
	require.NoError(t, attachedAside(clone, func(Namespace) error {
		outside := make(chan error) // another goroutine is in our own namespace
		go func() { outside <- unix.Mount("later", dir+"/later", "tmpfs", 0, "") }()
		return <-outside
	}))
	assert.Equal(t, "later", entryAt(t, dir+"/later").Source)
}

func TestLocalLookupCrossesMountsAndStopsAtADaemons(t *testing.T) {
	sandbox.NeedFUSE(t)
	dir := mounted(t)
	for _, name := range []string{"local", "volume"} {
		require.NoError(t, os.Mkdir(dir+"/"+name, 0o755))
	}
	require.NoError(t, unix.Mount("inner", dir+"/local", "tmpfs", 0, ""))
	require.NoError(t, os.WriteFile(dir+"/local/file", nil, 0o644))
	require.NoError(t, os.Symlink("local", dir+"/link"))
	require.NoError(t, PutPlaceholder(dir+"/volume", "")) // a request to it would give ENOTCONN
	root, err := Open(dir)
	require.NoError(t, err)
	defer root.Close()
	for path, want := range map[string]error{
		"local/file": nil, "volume": nil, "volume/file": unix.EAGAIN, "link/file": unix.ELOOP, "local/../..": unix.EXDEV,
	} {
		found, err := Namespace{}.openLocal(os.Getpid(), root, path)
		assert.ErrorIs(t, err, want, path)
		_ = found.Close()
	}
}
