package requests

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
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

var recordedVolume = volume.ID{Driver: "d", Handle: "v"}

func publishOf(t testing.TB, path string) Record {
	raw, err := proto.Marshal(&csi.NodePublishVolumeRequest{TargetPath: path})
	require.NoError(t, err)
	return Record{Kind: volume.Target, Request: raw, Mounted: true}
}

func recorderIn(t testing.TB, dir string, failures *int) *Recorder {
	r, err := NewRecorder(dir, func(event.Event) { *failures++ })
	require.NoError(t, err)
	return r
}

func TestRequestsOutliveAFailureToReadThemAtTheStart(t *testing.T) {
	for name, unreadable := range map[string]func(file string) string{"the directory": filepath.Dir, "the file": filepath.Clean} {
		t.Run(name, func(t *testing.T) {
			dir, failures := t.TempDir(), 0
			first, second, leaving := dir+"/first", dir+"/second", dir+"/leaving"
			earlier := recorderIn(t, dir, &failures)
			earlier.Remember(recordedVolume, first, publishOf(t, first))
			earlier.Remember(recordedVolume, leaving, publishOf(t, leaving))

			r := recorderIn(t, dir, &failures)
			path := unreadable(r.path(recordedVolume))
			require.NoError(t, os.Rename(path, dir+"/aside"))
			require.NoError(t, os.Symlink(path, path))
			assert.Empty(t, r.Restore("d"))
			assert.Equal(t, 1, failures)
			_, err := r.Requests(recordedVolume)
			require.ErrorIs(t, err, volume.ErrStateUnusable)
			assert.NotContains(t, err.Error(), "damaged")
			r.Forget(recordedVolume, leaving)
			require.NoError(t, os.Remove(path))
			require.NoError(t, os.Rename(dir+"/aside", path))

			r.Remember(recordedVolume, second, publishOf(t, second))
			assert.ElementsMatch(t, []registry.Call{
				{Volume: recordedVolume, Kind: volume.Target, Path: first}, {Volume: recordedVolume, Kind: volume.Target, Path: second},
			}, recorderIn(t, dir, &failures).Restore("d"))
		})
	}
}

func TestRequestOfAPodThatLeftUnseenIsErasedAtTheStart(t *testing.T) {
	dir, failures := t.TempDir(), 0
	earlier := recorderIn(t, dir, &failures)
	for _, path := range []string{dir + "/stays", dir + "/departed/mount"} {
		earlier.Remember(recordedVolume, path, publishOf(t, path))
	}
	assert.Len(t, recorderIn(t, dir, &failures).Restore("d"), 1)
	stored, err := os.ReadFile(earlier.path(recordedVolume))
	require.NoError(t, err)
	assert.NotContains(t, string(stored), "departed")
}

func FuzzRecordedRequests(f *testing.F) {
	dir, failures := f.TempDir(), 0
	seed := recorderIn(f, dir, &failures)
	seed.Remember(recordedVolume, "/target", publishOf(f, "/target"))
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
		r.Restore("d")
		unreadable := failures > 0
		r.Remember(recordedVolume, "/new", publishOf(t, "/new"))
		requests, err := r.Requests(recordedVolume)
		if unreadable {
			require.ErrorIs(t, err, volume.ErrStateUnusable)
			kept, _ := os.ReadFile(path)
			require.Equal(t, text, string(kept))
		} else if err == nil {
			require.Contains(t, requests.Publish, "/new")
		}
	})
}
