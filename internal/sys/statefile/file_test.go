package statefile

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFileComesBackAndIsPrivate(t *testing.T) {
	path := t.TempDir() + "/kind/a.json"
	require.NoError(t, Write(path, 1, []string{"x"}))
	got, err := Read[[]string](path, 1)
	require.NoError(t, err)
	assert.Equal(t, []string{"x"}, got)
	file, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), file.Mode())
	listed, err := List(filepath.Dir(path))
	require.NoError(t, err)
	assert.Equal(t, []string{path}, listed)
	_, err = List(path)
	assert.Error(t, err, "only a missing directory is an empty one")

	_, err = Read[[]string](path, 2)
	assert.ErrorContains(t, err, "has format version 1")
}

func TestSecondLockIsRefusedUntilTheFirstEnds(t *testing.T) {
	path := t.TempDir() + "/locks/a"
	lock, err := TryLock(path)
	require.NoError(t, err)
	_, err = TryLock(path)
	require.ErrorIs(t, err, ErrLocked)
	lock.Unlock()
	lock, err = TryLock(path)
	require.NoError(t, err)
	lock.Unlock()
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"", "null", "{}", `{"version":1}`, `{"version":1,"data":"hunter2"}`, `{"version":1,"data":[1]}`, `{"version":1,"da`} {
		f.Add(seed)
	}
	path := f.TempDir() + "/a.json"
	f.Fuzz(func(t *testing.T, text string) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		got, err := Read[[]int](path, 1)
		if err == nil {
			require.NotNil(t, got)
			return
		}
		require.Nil(t, got)
		require.Regexp(t, `^`+regexp.QuoteMeta(path)+` (is damaged|has format version)[^"]*$`, err.Error(), "it names the file and quotes none of it")
	})
}
