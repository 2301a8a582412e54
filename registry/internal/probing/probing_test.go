package probing

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/classify"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// check probes a target path and a container's bind of one of its directories, whose server answers as told.
func check(t *testing.T, fsType string, answer func(watcher.Target) error) (reasons []event.Reason) {
	prober := watcher.NewProber(func(target watcher.Target, _ func()) (watcher.Usage, error) { return watcher.Usage{}, answer(target) }, 0)
	entry := mount.Entry{Device: 1, Type: fsType, Root: "/", Source: "server:/export"}
	p := &observed.Path{}
	p.Kind, p.Path, p.Top, p.Mounted = volume.Target, "/target", mount.Stack{Entry: entry}, true
	entry.Root = "/dir"
	p.Seen = []observed.Bind{{Entry: entry, PID: 1, Bind: volume.Bind{Container: volume.Container{ID: "c"}, Device: 1}}}
	Round{File: "file", Ask: func(_ *observed.Path, target watcher.Target) *watcher.Result {
		return new(prober.Probe(t.Context(), target, watcher.Hooks{}))
	}}.Run([]*observed.Path{p})
	classify.Paths([]*observed.Path{p}, classify.Context{File: "file"})
	return []event.Reason{p.Status.Reason, p.Seen[0].Reason}
}

// after answers so many probes, and fails the rest.
func after(answered int, err error) func(watcher.Target) error {
	return func(watcher.Target) error {
		if answered--; answered < 0 {
			return err
		}
		return nil
	}
}

func TestExportThatGoesBetweenTwoProbesIsStale(t *testing.T) {
	assert.Equal(t, []event.Reason{event.Stale, event.Stale}, check(t, "nfs4", after(1, unix.ESTALE)))
}

func TestDaemonThatDiesBeforeTheProbeFileIsReadIsDisconnected(t *testing.T) {
	assert.Equal(t, []event.Reason{event.Disconnected, event.Disconnected}, check(t, "fuse", after(2, unix.ENOTCONN)))
}

func TestBindThatAloneFailsIsAStaleBind(t *testing.T) {
	for fsType, failure := range map[string]error{"nfs4": unix.ESTALE, "fuse": watcher.ErrDeleted} {
		assert.Equal(t, []event.Reason{"", event.StaleBind}, check(t, fsType, func(target watcher.Target) error {
			if target.PID != 0 {
				return failure
			}
			return nil
		}), fsType)
	}
}

func TestFilesystemThatFailsIsAskedOnce(t *testing.T) {
	asked := 0
	check(t, "fuse", func(watcher.Target) error { asked++; return unix.EIO })
	assert.Equal(t, 1, asked)
}
