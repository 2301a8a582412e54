package registry

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// nfsCheck probes a target path and a container's bind of it, whose server answers as told.
func nfsCheck(t *testing.T, answer func(watcher.Target) error) (*look, *sighting) {
	v, err := NewVolumes(VolumeOptions{Probe: func(target watcher.Target, _ func()) (watcher.Usage, error) {
		return watcher.Usage{}, answer(target)
	}})
	require.NoError(t, err)
	root, err := mount.Stat("/") // a fault counts only where something is mounted
	require.NoError(t, err)
	entry := mount.Entry{Device: root.Device, Type: "nfs4", Source: "server:/export"}
	r := v.add(VolumeID{Driver: "d", Handle: "v"}, place{Target, "pod", "pv"}, "/", "/")
	r.update(&mount.Stack{Entry: entry, Layers: 1}, nil)
	l := v.copyRecords(r.volume)[0]
	l.seen = []sighting{{entry: entry, pid: 1, Bind: Bind{Container: Container{ID: "c"}, Device: root.Device}}}
	v.probe(t.Context(), r.volume, []*look{l})
	return l, &l.seen[0]
}

func TestExportThatGoesBetweenTwoProbesIsStale(t *testing.T) {
	var gone error
	l, bind := nfsCheck(t, func(watcher.Target) (err error) {
		err, gone = gone, unix.ESTALE
		return err
	})
	assert.Equal(t, []event.Reason{event.Stale, event.Stale}, []event.Reason{l.verdict.Reason, bind.Reason})
}

func TestBindThatAloneIsStaleIsAStaleBind(t *testing.T) {
	l, bind := nfsCheck(t, func(target watcher.Target) error {
		if target.PID != 0 {
			return unix.ESTALE
		}
		return nil
	})
	assert.Equal(t, []event.Reason{"", event.StaleBind}, []event.Reason{l.verdict.Reason, bind.Reason})
}

func TestHangDatesFromItsFirstProbeUnlessThatWasAnswered(t *testing.T) {
	first, second := time.Unix(1, 0), time.Unix(2, 0)
	for lateBy, want := range map[time.Duration]time.Time{0: first, time.Second: second} {
		var l look
		for _, began := range []time.Time{first, second} {
			l.judge(watcher.Result{Reason: event.Unresponsive, Err: os.ErrDeadlineExceeded, Began: began, Took: time.Hour}, lateBy)
		}
		assert.Equal(t, want, l.verdict.HungSince)
	}
}
