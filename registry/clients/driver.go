package clients

import (
	"context"
	"path/filepath"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
)

// NewDriver returns a cache of the one driver that listens at endpoint, a path
// or a unix:// address. Get and Await ignore the name that they are given, and
// List and OnAnswer give an empty one. opts.Dirs is ignored.
func NewDriver(endpoint string, opts Options) *Cache {
	path := socket.PathOf(endpoint)
	opts.Dirs = []string{filepath.Dir(path)}
	c := newCache(opts)
	c.locator = driverSocket(path)
	return c
}

// driverSocket locates every name at one path.
type driverSocket string

func (driverSocket) key(string) (string, error) { return "", nil }

func (s driverSocket) sockets(context.Context, string) []string { return []string{string(s)} }

func (driverSocket) names(context.Context) []string { return []string{""} }

func (s driverSocket) notice(path string) []string {
	if path != "" && path != string(s) {
		return nil
	}
	return []string{""}
}
