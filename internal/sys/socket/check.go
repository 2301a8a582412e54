package socket

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// maxPath is the size of sun_path, less its terminator.
const maxPath = 107

var errInUse = errors.New("another process listens there; stop it, or choose another path")

// Check returns the error that Listen would give for what lies at path, and changes nothing.
func Check(path string) error {
	if _, err := inspect(path); err != nil {
		return fmt.Errorf("listening on %s: %w", path, err)
	}
	return nil
}

// inspect reports whether a dead socket or a link lies at path. Anything else there is an error.
func inspect(path string) (leftover bool, err error) {
	if len(path) > maxPath {
		return false, fmt.Errorf("the path has %d bytes, and a socket's may have %d; choose a shorter one", len(path), maxPath)
	}
	file, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return false, fmt.Errorf("its directory is missing: %w", err)
		}
		return false, nil
	}
	if err != nil {
		return false, err
	}
	switch file.Mode().Type() {
	case fs.ModeSymlink:
		return true, nil
	case fs.ModeSocket:
		return true, checkDead(path)
	default:
		return false, errors.New("something other than a socket lies there; remove it, or choose another path")
	}
}

// checkDead fails if a process has a socket bound to path, even one that has yet to listen.
//
// A stream's connect is refused between bind and listen, as it is by a dead
// file. A datagram's tells them apart, and leaves no connection to accept.
func checkDead(path string) error {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Net: "unixgram", Name: path})
	switch {
	case err == nil:
		_ = conn.Close()
		return errInUse
	case errors.Is(err, syscall.EPROTOTYPE):
		return errInUse
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil
	default:
		return fmt.Errorf("asking whether the socket there is in use: %w", err)
	}
}

// Occupant is what a client finds at a path.
type Occupant int

// The occupants.
const (
	// Nothing lies at the path.
	Nothing Occupant = iota
	// Dead is a socket's file whose process has gone.
	Dead
	// Live is a socket that a process holds, or a link to one.
	Live
	// Obstacle is any other file, or one that cannot be examined.
	Obstacle
)

// OccupantOf says what lies at path, and makes no connection.
func OccupantOf(path string) Occupant {
	file, err := os.Lstat(path)
	if err == nil {
		err = checkDead(path)
	}
	switch {
	case errors.Is(err, errInUse):
		return Live
	case err == nil && file.Mode().Type() == fs.ModeSocket:
		return Dead
	case errors.Is(err, fs.ErrNotExist) && (file == nil || file.Mode().Type() == fs.ModeSocket):
		return Nothing
	default:
		return Obstacle
	}
}
