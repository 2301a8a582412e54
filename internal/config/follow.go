package config

import (
	"bytes"
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// settleTime is how long a change must stand. An editor that writes in place
// leaves the file empty for a moment, which would read as "not paused".
const settleTime = 100 * time.Millisecond

// File is a configuration file and the last good policy that it held.
type File struct {
	path   string
	policy atomic.Pointer[repair.Policy]
	// seen and failure are what the last reading gave.
	seen    []byte
	failure string
}

// Open reads the file, which must be right. An empty path gives the defaults.
func Open(path string) (*File, error) {
	f := &File{path: path}
	var policy repair.Policy
	if path != "" {
		var err error
		if f.seen, err = read(path); err != nil {
			return nil, err
		}
		if policy, err = parseFile(path, f.seen); err != nil {
			return nil, err
		}
	}
	f.policy.Store(&policy)
	return f, nil
}

// Policy returns the policy in force.
func (f *File) Policy() repair.Policy { return *f.policy.Load() }

// ProbeFile is a registry.VolumeOptions.ProbeFile, by the policy in force.
func (f *File) ProbeFile(driver string) string { return f.Policy().Drivers[driver].ProbeFile }

// Follow reloads the file until ctx ends, and calls changed after each reload.
// It watches the directory, since a ConfigMap changes by a link beside the file.
func (f *File) Follow(ctx context.Context, watch watcher.Options, changed func()) {
	if f.path == "" {
		<-ctx.Done()
		return
	}
	hinted := pace.NewSignal()
	var watching sync.WaitGroup
	defer watching.Wait()
	watch.Dirs = []string{filepath.Dir(f.path)}
	watching.Go(func() { watcher.Run(ctx, watch, func(watcher.Hint) { hinted.Send() }) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-hinted:
		}
		text, err := read(f.path)
		if f.unchanged(text, err) || !pace.Sleep(ctx, settleTime) {
			continue
		}
		if again, errAgain := read(f.path); !bytes.Equal(text, again) || (err == nil) != (errAgain == nil) {
			hinted.Send()
			continue
		}
		if f.adopt(text, err, watch.Events) {
			changed()
		}
	}
}

func (f *File) unchanged(text []byte, err error) bool {
	if err != nil {
		return err.Error() == f.failure
	}
	return f.failure == "" && bytes.Equal(text, f.seen)
}

func (f *File) adopt(text []byte, err error, events event.Sink) bool {
	var policy repair.Policy
	if f.seen, f.failure = text, ""; err != nil {
		f.failure = err.Error()
	} else {
		policy, err = parseFile(f.path, text)
	}
	if err != nil {
		events.Emit(event.ConfigRejected{Path: f.path, Error: err.Error()})
		return false
	}
	f.policy.Store(&policy)
	events.Emit(event.ConfigReloaded{Path: f.path, Paused: policy.Paused})
	return true
}
