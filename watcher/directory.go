package watcher

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// directorySources returns a source for each directory, so that one that
// cannot be watched degrades alone. A mount over a directory or its parent gives no
// event, so the path is resolved again each interval.
func directorySources(dirs []string, interval time.Duration) []source {
	sources := make([]source, len(dirs))
	for i, dir := range dirs {
		watch := func(ctx context.Context, watching func(), give func(Hint)) error {
			return (&directory{path: dir, give: give}).watch(ctx, interval, watching)
		}
		sources[i] = source{name: event.SourceDirectory, path: dir, watch: watch}
	}
	return sources
}

// directory watches one directory, its parents, and those of what its links point at.
type directory struct {
	path       string
	give       func(Hint)
	notify     *fsnotify.Watcher
	resolution pathResolution
}

func (d *directory) watch(ctx context.Context, interval time.Duration, watching func()) (err error) {
	if d.notify, err = fsnotify.NewWatcher(); err != nil {
		return inotifyError(d.path, err)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	// fsnotify may send an error while it holds the lock that Add and Remove
	// need, so errors have a reader of their own.
	var reader sync.WaitGroup
	defer reader.Wait()
	defer func() { _ = d.notify.Close() }()
	reader.Go(func() {
		for err := range d.notify.Errors {
			if !errors.Is(err, syscall.EINVAL) { // it dropped a watch that the kernel had dropped already
				fail(inotifyError(d.path, err))
			}
		}
	})

	if err := d.arm(); err != nil {
		return err
	}
	watching()
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for err == nil {
		select {
		case change := <-d.notify.Events:
			err = d.handle(change)
		case <-tick.C:
			if !d.resolution.equal(resolveDirectory(d.path)) {
				err = d.rearm()
			}
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if errors.Is(err, fsnotify.ErrEventOverflow) {
		d.give(Hint{Kind: Poll})
	}
	return err
}

func (d *directory) handle(change fsnotify.Event) error {
	path := filepath.Clean(change.Name) // fsnotify spells an entry of the root "//name"
	isEntry := path != d.resolution.real && filepath.Dir(path) == d.resolution.real
	if isEntry {
		d.give(Hint{Kind: PathChanged, Path: filepath.Join(d.path, filepath.Base(path))})
	}
	leadsTo, traversed := d.resolution.steps[path]
	for _, watched := range leadsTo {
		d.give(Hint{Kind: PathChanged, Path: watched})
	}
	replaced := change.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename)
	if replaced && (traversed || isEntry && isLink(path)) {
		return d.rearm()
	}
	return nil
}

// rearm sets the watches afresh, and gives a hint for what happened while they were off.
func (d *directory) rearm() error {
	err := d.arm()
	d.give(Hint{Kind: PathChanged, Path: d.path})
	return err
}

// arm sets the watches, and starts over if the path resolves differently by then.
func (d *directory) arm() error {
	for resolution := resolveDirectory(d.path); ; {
		for _, dir := range d.notify.WatchList() {
			_ = d.notify.Remove(dir) // fails if the directory took its watch with it
		}
		for _, dir := range resolution.dirs {
			err := d.notify.Add(dir.path)
			switch {
			case err == nil, errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			case errors.Is(err, fs.ErrPermission) && dir.path != resolution.real:
				// Passing through a directory takes less than watching it.
			default:
				return inotifyError(dir.path, err)
			}
		}
		d.resolution = resolution
		if resolution = resolveDirectory(d.path); resolution.equal(d.resolution) {
			return nil
		}
	}
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// inotifyError names the limit behind an error, since the kernel's own words mislead.
func inotifyError(dir string, err error) error {
	advice := ""
	switch {
	case errors.Is(err, syscall.EMFILE):
		advice = "; raise fs.inotify.max_user_instances, or the limit on open files"
	case errors.Is(err, syscall.ENOSPC):
		advice = "; raise fs.inotify.max_user_watches"
	case errors.Is(err, fsnotify.ErrEventOverflow):
		advice = "; if this recurs, raise fs.inotify.max_queued_events"
	}
	return fmt.Errorf("watching %s: %w%s", dir, err, advice)
}
