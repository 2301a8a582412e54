package control

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
)

const (
	socketPrefix = "monitor-"
	socketSuffix = ".sock"
)

// directory is an open state directory.
type directory struct{ *os.File }

func openDirectory(path string) (directory, error) {
	file, err := os.Open(path)
	return directory{file}, err
}

// path fits a socket's address however long the directory's name is.
func (d directory) path(name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), name) }

// sockets returns the names of the monitors' sockets, dead ones included.
func (d directory) sockets() (names []string, err error) {
	entries, err := os.ReadDir(d.Name())
	for _, entry := range entries {
		name := entry.Name()
		if entry.Type() == os.ModeSocket && strings.HasPrefix(name, socketPrefix) && strings.HasSuffix(name, socketSuffix) {
			names = append(names, name)
		}
	}
	return names, err
}

// listen takes a name that was never used, so that a stuck predecessor is not in the way.
func (d directory) listen() (*socket.Listener, error) {
	return socket.Listen(d.path(socketPrefix+strings.ToLower(rand.Text()[:10])+socketSuffix), socket.Private())
}

// sweep removes the sockets of monitors that were killed. A socket appears
// already listening and no name comes back, so one that refuses is dead for good.
func (d directory) sweep() {
	names, _ := d.sockets()
	for _, name := range names {
		if socket.Check(d.path(name)) == nil {
			_ = os.Remove(d.path(name))
		}
	}
}
