package statefile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
)

const (
	checkEvery = 2 * time.Second
	// settleTime lets a recursive removal come to its end.
	settleTime = 200 * time.Millisecond
	// witness is a directory that is always there. Its absence shows that a state
	// directory was emptied, where the directory itself is a mount point and stays.
	witness = "locks"
)

// keepers belongs to the process, as its locks do: the public packages name
// the state directory by its path alone, so nothing can be handed through them.
var keepers struct {
	sync.Mutex
	open []*Keeper
}

// Keeper makes a state directory again if it is removed, with the files that this
// process has read or written there, and its locks. A file that goes while all
// directories stay was removed on purpose, by an operator or another monitor, and is forgotten.
type Keeper struct {
	root     string
	inMemory bool
	// writes is held for reading by each write, which so do not wait for each other. It is taken before mu.
	writes sync.RWMutex

	mu    sync.Mutex
	dirs  map[string]*directory
	locks map[*Lock]struct{}
}

// Keep starts to remember the files in an existing directory, until Close.
func Keep(root string) *Keeper {
	k := &Keeper{root: filepath.Clean(root), dirs: map[string]*directory{}, locks: map[*Lock]struct{}{}}
	k.inMemory, _ = InMemory(root) // whoever stores secrets asks for itself, and reports a failure
	k.directory(k.root)
	if path := filepath.Join(k.root, witness); os.MkdirAll(path, 0o700) == nil {
		k.directory(path)
	}
	keepers.Lock()
	defer keepers.Unlock()
	keepers.open = append(slices.Clip(keepers.open), k)
	return k
}

// Close forgets the files.
func (k *Keeper) Close() {
	keepers.Lock()
	keepers.open = slices.DeleteFunc(slices.Clone(keepers.open), func(other *Keeper) bool { return other == k })
	keepers.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, d := range k.dirs {
		d.close()
	}
}

// withKeepers calls do for each Keeper of the path, with its lock held.
func withKeepers(path string, do func(*Keeper)) {
	keepers.Lock()
	open := keepers.open
	keepers.Unlock()
	for _, k := range open {
		if rest, err := filepath.Rel(k.root, path); err == nil && !strings.HasPrefix(rest, "..") {
			k.mu.Lock()
			do(k)
			k.mu.Unlock()
		}
	}
}

func (k *Keeper) directory(path string) *directory {
	if k.dirs[path] == nil {
		k.dirs[path] = openDirectory(path)
	}
	return k.dirs[path]
}

// Run checks the directory until ctx ends, and once more then. It reports each
// removal once it is made good, and once if it cannot be.
func (k *Keeper) Run(ctx context.Context, report func(text string)) {
	for running, failing := true, false; running; {
		if running = pace.Tick(ctx, checkEvery); !k.changed() {
			continue
		}
		pace.Sleep(ctx, settleTime)
		removed, err := k.reconcile()
		if err != nil && !failing {
			report(fmt.Sprintf("it was removed, and cannot be made again yet: %v", err))
		} else if err == nil && removed {
			report("it was removed, and has been made again from memory; find what removed it")
		}
		failing = err != nil
	}
}

func (k *Keeper) changed() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(k.dirs)), (*directory).changed)
}

func (k *Keeper) removed() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(k.dirs)), (*directory).removed)
}

func (k *Keeper) reconcile() (removed bool, err error) {
	k.writes.Lock()
	defer k.writes.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.removed() {
		return true, k.restore()
	}
	for _, d := range k.dirs {
		d.prune()
	}
	return false, nil
}

// restore leaves the directories counted as removed until all of it has worked.
func (k *Keeper) restore() error {
	if err := k.makeRoot(); err != nil {
		return err
	}
	for lock := range k.locks {
		// Its holder learns of a lock that another has taken, before it next relies on it.
		if err := lock.renew(); err != nil && !errors.Is(err, ErrLocked) {
			return err
		}
	}
	for _, d := range k.dirs {
		if err := d.restore(); err != nil {
			return err
		}
	}
	for _, d := range k.dirs {
		d.reopen()
	}
	return nil
}

// makeRoot must succeed before anything is written to a directory that is not the one we started with.
func (k *Keeper) makeRoot() error {
	if !k.dirs[k.root].removed() {
		return nil
	}
	if err := mount.RenewHostPath(k.root); err != nil {
		return fmt.Errorf("%w; restart the monitor's pod", err)
	}
	if err := os.MkdirAll(k.root, 0o700); err != nil {
		return err
	}
	inMemory, err := InMemory(k.root)
	if err == nil && k.inMemory && !inMemory {
		return fmt.Errorf("%s is no longer on tmpfs, and its files may hold secrets; mount it again, or restart the monitor", k.root)
	}
	return err
}

// prepare is called before a file is made.
func prepare(path string) (err error) {
	withKeepers(path, func(k *Keeper) { err = errors.Join(err, k.makeRoot()) })
	if err != nil {
		return err
	}
	return os.MkdirAll(filepath.Dir(path), 0o700)
}

// writing keeps a Keeper from putting an older text over the one being written, until done is called.
func writing(path string) (done func()) {
	var held []*Keeper
	withKeepers(path, func(k *Keeper) { held = append(held, k) })
	for _, k := range held {
		k.writes.RLock()
	}
	return func() {
		for _, k := range held {
			k.writes.RUnlock()
		}
	}
}

func remember(path string, c content) {
	withKeepers(path, func(k *Keeper) { k.directory(filepath.Dir(path)).files[filepath.Base(path)] = c })
}

func forget(path string) {
	withKeepers(path, func(k *Keeper) {
		if d := k.dirs[filepath.Dir(path)]; d != nil {
			delete(d.files, filepath.Base(path))
		}
	})
}

// recall stands in for a missing file that is about to be made again.
func recall(path string) (c content, ok bool) {
	withKeepers(path, func(k *Keeper) {
		if d := k.dirs[filepath.Dir(path)]; d != nil && !ok {
			c, ok = d.files[filepath.Base(path)]
			ok = ok && (k.removed() || c.isAt(path)) // or has been, since it was missed
		}
	})
	return c, ok
}
