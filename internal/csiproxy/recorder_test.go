package csiproxy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

var recordedVolume = registry.VolumeID{Driver: "d", Handle: "v"}

func publishOf(t testing.TB, path string) recorded {
	raw, err := proto.Marshal(&csi.NodePublishVolumeRequest{TargetPath: path})
	require.NoError(t, err)
	return recorded{Kind: registry.Target, Request: raw, Mounted: true}
}

func recorderIn(t testing.TB, dir string, failures *int) *recorder {
	r, err := newRecorder(dir, func(event.Event) { *failures++ })
	require.NoError(t, err)
	return r
}

func TestRequestsOutliveAFailureToReadThemAtTheStart(t *testing.T) {
	for name, unreadable := range map[string]func(file string) string{"the directory": filepath.Dir, "the file": filepath.Clean} {
		t.Run(name, func(t *testing.T) {
			dir, failures := t.TempDir(), 0
			first, second, leaving := dir+"/first", dir+"/second", dir+"/leaving"
			earlier := recorderIn(t, dir, &failures)
			earlier.remember(recordedVolume, first, publishOf(t, first))
			earlier.remember(recordedVolume, leaving, publishOf(t, leaving))

			r := recorderIn(t, dir, &failures)
			path := unreadable(r.path(recordedVolume))
			require.NoError(t, os.Rename(path, dir+"/aside"))
			require.NoError(t, os.Symlink(path, path))
			assert.Empty(t, r.restore("d"))
			assert.Equal(t, 1, failures)
			_, err := r.requests(recordedVolume)
			require.ErrorIs(t, err, registry.ErrStateUnusable)
			assert.NotContains(t, err.Error(), "damaged")
			r.forget(recordedVolume, leaving)
			require.NoError(t, os.Remove(path))
			require.NoError(t, os.Rename(dir+"/aside", path))

			r.remember(recordedVolume, second, publishOf(t, second))
			assert.ElementsMatch(t, []registry.Call{
				{Volume: recordedVolume, Kind: registry.Target, Path: first}, {Volume: recordedVolume, Kind: registry.Target, Path: second},
			}, recorderIn(t, dir, &failures).restore("d"))
		})
	}
}

func TestRequestOfAPodThatLeftUnseenIsErasedAtTheStart(t *testing.T) {
	dir, failures := t.TempDir(), 0
	earlier := recorderIn(t, dir, &failures)
	for _, path := range []string{dir + "/stays", dir + "/departed/mount"} {
		earlier.remember(recordedVolume, path, publishOf(t, path))
	}
	assert.Len(t, recorderIn(t, dir, &failures).restore("d"), 1)
	stored, err := os.ReadFile(earlier.path(recordedVolume))
	require.NoError(t, err)
	assert.NotContains(t, string(stored), "departed")
}

func FuzzRecordedRequests(f *testing.F) {
	dir, failures := f.TempDir(), 0
	seed := recorderIn(f, dir, &failures)
	seed.remember(recordedVolume, "/target", publishOf(f, "/target"))
	path := seed.path(recordedVolume)
	good, err := os.ReadFile(path)
	require.NoError(f, err)
	f.Add(string(good))
	f.Add(strings.Replace(string(good), `"request":"`, `"request":"////`, 1))
	f.Add(`{"version":1,"data":{"volume":{"driver":"d","handle":"v"},"paths":null}}`)
	f.Add(`{"version":1,"data":{"volume":{"driver":"d","handle":"other"}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		failures = 0
		r := recorderIn(t, dir, &failures)
		r.restore("d")
		unreadable := failures > 0
		r.remember(recordedVolume, "/new", publishOf(t, "/new"))
		requests, err := r.requests(recordedVolume)
		if unreadable {
			require.ErrorIs(t, err, registry.ErrStateUnusable)
			kept, _ := os.ReadFile(path)
			require.Equal(t, text, string(kept))
		} else if err == nil {
			require.Contains(t, requests.Publish, "/new")
		}
	})
}
