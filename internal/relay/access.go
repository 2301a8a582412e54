package relay

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
)

// accessLike returns the access for a socket at own that admits nobody who
// cannot reach the one at target. That is the target's owner and mode, less
// those whom a directory above the target, but not above own, keeps out. It
// reports false if there is no socket at target.
func accessLike(target, own string) (socket.Access, bool) {
	target, err := realPath(target)
	if err != nil {
		return socket.Access{}, false
	}
	file, err := os.Lstat(target)
	if err != nil || file.Mode().Type() != fs.ModeSocket {
		return socket.Access{}, false
	}
	ownDir, err := realPath(filepath.Dir(own))
	if err != nil {
		return socket.Private(), true
	}
	access := socket.AccessOf(file)
	for dir := filepath.Dir(target); dir != "/" && !strings.HasPrefix(ownDir+"/", dir+"/"); dir = filepath.Dir(dir) {
		file, err := os.Stat(dir)
		if err != nil {
			return socket.Private(), true
		}
		access = narrow(access, socket.AccessOf(file))
	}
	return access, true
}

// narrow takes from access each class of users of whom some may be unable to search dir.
func narrow(access, dir socket.Access) socket.Access {
	const owner, group, others = 0o100, 0o010, 0o001
	may := func(classes fs.FileMode) bool { return dir.Mode&classes == classes }
	switch {
	case may(owner | group | others):
	case access.UID != 0 && (access.UID != dir.UID || !may(owner)):
		return socket.Private()
	case access.GID == dir.GID && may(owner|group):
		access.Mode &^= 0o007
	default:
		access.Mode &^= 0o077
	}
	return access
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
