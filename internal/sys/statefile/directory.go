package statefile

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// content is what a file held, and which file that was.
type content struct {
	text []byte
	file fs.FileInfo
}

// isAt is false once the file has been removed or replaced.
func (c content) isAt(path string) bool {
	now, err := os.Lstat(path)
	return err == nil && os.SameFile(now, c.file) && now.ModTime().Equal(c.file.ModTime())
}

// directory is what a Keeper remembers of one directory.
type directory struct {
	path string
	// open keeps the inode's number from going to a successor. It is nil if the directory could not be opened.
	open *os.File
	// seen is the directory as it was when its files were last compared.
	seen  fs.FileInfo
	files map[string]content
}

func openDirectory(path string) *directory {
	d := &directory{path: path, files: map[string]content{}}
	d.reopen()
	return d
}

func (d *directory) reopen() {
	d.close()
	d.open, _ = os.Open(d.path)
	d.seen, _ = os.Stat(d.path) // without it the directory counts as removed
}

func (d *directory) close() {
	if d.open != nil {
		_ = d.open.Close()
	}
}

// stat returns nil if the directory has been removed. A bind of one that has still leads to it, and shows no links.
func (d *directory) stat() fs.FileInfo {
	now, err := os.Stat(d.path)
	if err != nil || !os.SameFile(now, d.seen) || now.Sys().(*syscall.Stat_t).Nlink == 0 {
		return nil
	}
	return now
}

func (d *directory) removed() bool { return d.stat() == nil }

func (d *directory) changed() bool {
	now := d.stat()
	return now == nil || !now.ModTime().Equal(d.seen.ModTime())
}

// prune forgets the files that somebody else has removed or replaced.
func (d *directory) prune() {
	now := d.stat()
	if now == nil || now.ModTime().Equal(d.seen.ModTime()) {
		return
	}
	d.seen = now
	for name, c := range d.files {
		if !c.isAt(filepath.Join(d.path, name)) {
			delete(d.files, name)
		}
	}
}

// restore writes the files that are missing. One that is there is no older than ours.
func (d *directory) restore() error {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	for name, c := range d.files {
		path := filepath.Join(d.path, name)
		if !Exists(path) {
			if err := replace(path, c.text); err != nil {
				return err
			}
			_ = os.Chtimes(path, time.Time{}, c.file.ModTime()) // at worst, an interval starts anew
		}
		// It may be another monitor's copy, which must survive a second removal too.
		var err error
		if c, err = readContent(path); err != nil {
			return err
		}
		d.files[name] = c
	}
	return nil
}
