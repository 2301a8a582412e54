package registry

import (
	"context"
	"path/filepath"
	"strings"
)

// NewDriver returns a cache of the one driver that listens at socket, a path
// or a unix:// address. Get and Await ignore the name that they are given, and
// List and OnAnswer give an empty one. opts.Dirs is ignored.
func NewDriver(socket string, opts ClientOptions) *Clients {
	path := endpointPath(socket)
	opts.Dirs = []string{filepath.Dir(path)}
	c := newClients(opts)
	c.locator = driverSocket(path)
	return c
}

// endpointPath returns the path of an endpoint that may have a unix scheme.
func endpointPath(endpoint string) string {
	return filepath.Clean(strings.TrimPrefix(endpoint, "unix://"))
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
