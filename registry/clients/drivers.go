package clients

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// driverName is the CSI specification's rule, with the underscores that some drivers use.
var driverName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9._-]{0,61}[a-zA-Z0-9])?$`)

// NewDrivers returns a cache of the CSI drivers that have a registration socket
// in opts.Dirs, which is kubelet's plugins_registry. It only asks those sockets
// who they are: it registers nothing, and never answers for kubelet.
//
// A driver's endpoint is a path on the host, so it must be visible at that path.
func NewDrivers(opts Options) *Cache {
	c := newCache(opts)
	c.locator = &driverRegistry{cache: c, registrars: map[string]*registrar{}}
	return c
}

// driverRegistry locates drivers by asking their registrars. Cache.mu guards it.
type driverRegistry struct {
	cache      *Cache
	registrars map[string]*registrar // by path
	// reads counts the readings of the directories that were begun; applied is the latest in force.
	reads, applied int
}

func (*driverRegistry) key(name string) (string, error) {
	if !driverName.MatchString(name) {
		return "", fmt.Errorf("%w %q: a driver's has 1 to 63 letters, digits, dashes, dots and underscores", ErrInvalidName, name)
	}
	return name, nil
}

// sockets returns the endpoints registered for name, newest first, as kubelet
// lets a second registration replace the first. It waits for registrars that
// are yet to answer only while it knows of none.
func (d *driverRegistry) sockets(ctx context.Context, name string) (paths []string) {
	d.refresh()
	found := d.await(ctx, func(r *registrar) bool { return r.driver == name }, true)
	slices.SortFunc(found, func(a, b registrar) int {
		return b.socket.file.ModTime().Compare(a.socket.file.ModTime())
	})
	for _, r := range found {
		paths = append(paths, r.endpoint)
	}
	return paths
}

func (d *driverRegistry) names(ctx context.Context) (names []string) {
	for _, r := range d.await(ctx, func(r *registrar) bool { return r.driver != "" }, false) {
		names = append(names, r.driver)
	}
	return names
}

// notice returns no names, since only a registrar's answer tells them. refresh has those scanned.
func (d *driverRegistry) notice(string) []string {
	d.refresh()
	return nil
}

// await returns the registrars that match, once every registrar has been asked
// or, if oneWillDo, as soon as there is a match.
func (d *driverRegistry) await(ctx context.Context, matches func(*registrar) bool, oneWillDo bool) []registrar {
	for {
		var found []registrar
		pending := false
		d.cache.mu.Lock()
		changed := d.cache.changed
		for _, r := range d.registrars {
			pending = pending || r.state == registrarNew
			if matches(r) {
				found = append(found, *r)
			}
		}
		d.cache.mu.Unlock()
		if !pending || oneWillDo && len(found) > 0 {
			return found
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return found
		}
	}
}

// refresh forgets the registrars that are gone, and starts to ask those that have not answered.
func (d *driverRegistry) refresh() {
	c := d.cache
	c.mu.Lock()
	d.reads++
	read := d.reads
	c.mu.Unlock()
	sockets := registrationSockets(c.opts.Dirs)

	c.mu.Lock()
	defer c.mu.Unlock()
	if read < d.applied {
		return
	}
	d.applied = read
	for path, r := range d.registrars {
		if i := slices.IndexFunc(sockets, r.socket.is); i < 0 || sockets[i].path != path {
			delete(d.registrars, path)
			r.stop()
			d.changed(r)
		}
	}
	for _, socket := range sockets {
		if r := d.registrars[socket.path]; r == nil || r.state == registrarSilent {
			d.startAsking(socket, r == nil)
		}
	}
}

// changed has a registrar's driver scanned, and wakes await. Cache.mu must be held.
func (d *driverRegistry) changed(r *registrar) {
	d.cache.announce()
	if r.driver != "" {
		e := d.cache.entry(r.driver)
		e.retries = 0
		d.cache.requestScan(e)
	}
}

// registrationSockets returns the sockets in dirs, less the hidden ones, which kubelet skips too.
func registrationSockets(dirs []string) []socketFile {
	var paths []string
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // it need not exist yet
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), ".") {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return findSockets(paths)
}
