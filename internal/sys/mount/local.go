package mount

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// OpenWithoutServer is OpenBeneath for a path of process pid's, and fails where that might wait for a daemon or a server.
func (n Namespace) OpenWithoutServer(pid int, dir *os.File, unsafePath string) (*os.File, error) {
	found, err := OpenCachedBeneath(dir, unsafePath)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.12
		return n.openLocal(pid, dir, strings.Trim(unsafePath, "/"))
	}
	return found, err
}

// openLocal looks one name up at a time, and only in directories that the mount table shows to be local.
func (n Namespace) openLocal(pid int, dir *os.File, unsafePath string) (*os.File, error) {
	if on, err := n.entryOf(dir, strconv.Itoa(pid)); err != nil {
		return nil, err
	} else if on.Remote() || on.Type == "autofs" {
		return nil, &os.PathError{Op: "open", Path: unsafePath, Err: unix.EAGAIN} // as RESOLVE_CACHED says it
	}
	name, rest, more := strings.Cut(unsafePath, "/")
	next, err := OpenBeneath(dir, name)
	if err != nil || !more {
		return next, err
	}
	defer next.Close()
	return n.openLocal(pid, next, rest)
}

// entryOf finds the mount that file lies on in the table of a directory of /proc. It reads no further
// than it must, so a root or /dev, which come early, cost the same in a table of any size.
func (n Namespace) entryOf(file *os.File, process string) (Entry, error) {
	id, err := n.ID(file)
	if err != nil {
		return Entry{}, err
	}
	table, err := openTable(n.procPath(process + "/mountinfo"))
	if err != nil {
		return Entry{}, err
	}
	defer table.Close()
	for lines := bufio.NewReader(table); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return Entry{}, fmt.Errorf("looking for the mount of %s in %s: %w", file.Name(), table.Name(), err)
		}
		if entry, ok := parseEntry(strings.TrimSuffix(line, "\n")); ok && entry.ID == id {
			return entry, nil
		}
	}
}
