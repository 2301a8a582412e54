package providers

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const fileVersion = 1

// record is the content of providers/NAME.json in the state directory.
type record struct {
	// Socket is where the provider last answered, and DownSince when it ceased to.
	Socket    string    `json:"socket"`
	DownSince time.Time `json:"downSince,omitzero"`
	// Paths holds each path that a driver may have cached.
	Paths map[string]pathRecord `json:"paths"`
}

type pathRecord struct {
	EmptySince time.Time `json:"emptySince,omitzero"`
}

func (r record) equal(other record) bool {
	return r.Socket == other.Socket && r.DownSince.Equal(other.DownSince) &&
		maps.EqualFunc(r.Paths, other.Paths, func(a, b pathRecord) bool { return a.EmptySince.Equal(b.EmptySince) })
}

// stateFile is one provider's file.
type stateFile struct {
	path string
	// stored is what was last read or written.
	stored record
	// unreadable says why the file is neither used nor replaced.
	unreadable error
	// failing is set once a failure has been reported, and until a write works.
	failing bool
}

func (t *Tracker) stateDir() string { return filepath.Join(t.opts.StateDir, "providers") }

func (t *Tracker) readFile(name string) stateFile {
	f := stateFile{path: filepath.Join(t.stateDir(), name+".json")}
	f.stored, f.unreadable = statefile.Read[record](f.path, fileVersion)
	if _, ofSystem := errors.AsType[*fs.PathError](f.unreadable); f.unreadable != nil && !ofSystem {
		f.unreadable = fmt.Errorf("%s is damaged or of another release: it is kept, and the provider's old sockets are not remembered until you remove it", f.path)
	}
	return f
}

func (f *stateFile) write(r record) error {
	if f.unreadable != nil && statefile.Exists(f.path) {
		return f.unreadable
	}
	if f.unreadable = nil; r.Socket == "" || r.equal(f.stored) {
		return nil
	}
	if err := statefile.Write(f.path, fileVersion, r); err != nil {
		return err
	}
	f.stored = r
	return nil
}

func (f *stateFile) remove() error { return statefile.Remove(f.path) }

// restore has the cache list the providers that have a file. Monitors share the
// state directory, and one that cannot see a provider must not call it down.
func (t *Tracker) restore() {
	if !slices.ContainsFunc(t.dirs, exists) {
		return
	}
	files, _ := statefile.List(t.stateDir()) // if it cannot be read, the first provider's file reports that
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".json")
		f := t.readFile(name)
		socket, ours := t.dirs.spelling(f.stored.Socket)
		if !ours && f.unreadable == nil {
			continue
		}
		_ = t.opts.Cache.Restore(clients.Status{Name: name, Socket: socket, Since: f.stored.DownSince}) // it refuses a file that is no provider's
	}
}

// load returns a provider with the paths of its file. Those outside our directories are kept for other monitors.
func (t *Tracker) load(name string) *provider {
	p := &provider{Provider: event.Provider{Name: name}, paths: map[string]*knownPath{}, file: t.readFile(name)}
	for path, stored := range p.file.stored.Paths {
		path, _ = t.dirs.spelling(path)
		p.learn(path).emptySince = stored.surelyEmptySince(path)
	}
	return p
}

// surelyEmptySince allows for a socket that came and went at path while no monitor
// ran. That cannot have been after the last change to the directory.
func (r pathRecord) surelyEmptySince(path string) time.Time {
	if dir, err := os.Stat(filepath.Dir(path)); err == nil && !r.EmptySince.IsZero() && dir.ModTime().After(r.EmptySince) {
		return dir.ModTime()
	}
	return r.EmptySince
}

func (p *provider) record() record {
	r := record{Socket: p.Socket, DownSince: p.downSince, Paths: map[string]pathRecord{}}
	for path, known := range p.paths {
		r.Paths[path] = pathRecord{EmptySince: known.emptySince}
	}
	return r
}

// noteStateError reports the first of a series of failures.
func (t *Tracker) noteStateError(p *provider, err error) {
	if err != nil && !p.file.failing {
		t.opts.Events.Emit(event.StateFailed{Path: p.file.path, Error: err.Error()})
	}
	p.file.failing = err != nil
}
