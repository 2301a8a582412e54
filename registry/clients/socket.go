package clients

import (
	"io/fs"
	"os"
	"slices"
)

// socketFile is a socket file as it was when it was looked at.
type socketFile struct {
	path string
	file fs.FileInfo
}

// is reports whether both are the same file. The time tells a reused inode apart.
func (s socketFile) is(other socketFile) bool {
	return os.SameFile(s.file, other.file) && s.file.ModTime().Equal(other.file.ModTime())
}

// findSockets returns the sockets at paths, in order. One that has several
// spellings, as under /var/run and /run, comes once, with the first.
func findSockets(paths []string) []socketFile {
	var found []socketFile
	for _, path := range paths {
		file, err := os.Stat(path)
		if err != nil || file.Mode().Type() != fs.ModeSocket {
			continue
		}
		if socket := (socketFile{path, file}); !slices.ContainsFunc(found, socket.is) {
			found = append(found, socket)
		}
	}
	return found
}

// withoutSocketsOf removes the sockets that lie in dir itself, rather than behind a link there.
func withoutSocketsOf(dir string, sockets []socketFile) []socketFile {
	if dir == "" || len(sockets) == 0 {
		return sockets
	}
	entries, _ := os.ReadDir(dir) // a missing directory holds no socket
	for _, entry := range entries {
		if file, err := entry.Info(); err == nil {
			sockets = slices.DeleteFunc(sockets, socketFile{file: file}.is)
		}
	}
	return sockets
}
