package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// envelope is the outside of every state file.
type envelope[T any] struct {
	Version int `json:"version"`
	Data    *T  `json:"data"`
}

// Write replaces the file atomically. Only its owner can read it.
func Write[T any](path string, version int, data T) error {
	text, err := json.Marshal(envelope[T]{version, &data})
	if err != nil {
		return fmt.Errorf("encoding %s: %w", path, err)
	}
	return WriteText(path, text)
}

// WriteText is Write for a file that has no format.
func WriteText(path string, text []byte) error {
	if err := prepare(path); err != nil {
		return err
	}
	defer writing(path)()
	if err := replace(path, text); err != nil {
		return err
	}
	if file, err := os.Lstat(path); err == nil {
		remember(path, content{text, file})
	}
	return nil
}

func replace(path string, text []byte) error {
	// The temporary file stays in the directory, so that secrets touch no other filesystem.
	err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

func readContent(path string) (c content, err error) {
	// In this order, a file that is replaced in between is soon forgotten, and not remembered with its old text.
	if c.file, err = os.Lstat(path); err == nil {
		c.text, err = os.ReadFile(path)
	}
	return c, err
}

// load reads a file, or takes it from memory if it went with its directory.
func load(path string) (content, error) {
	c, err := readContent(path)
	if err == nil {
		remember(path, c)
	} else if kept, ok := recall(path); ok && errors.Is(err, fs.ErrNotExist) {
		return kept, nil
	}
	return c, err
}

// Modified returns when a file was last written. It reports false only if there is certainly no such file.
func Modified(path string) (at time.Time, exists bool) {
	c, err := load(path)
	if c.file != nil {
		at = c.file.ModTime()
	}
	return at, c.file != nil || !errors.Is(err, fs.ErrNotExist)
}

// Read returns what Write stored, or the zero value if there is no file.
func Read[T any](path string, version int) (data T, err error) {
	stored, err := load(path)
	if errors.Is(err, fs.ErrNotExist) {
		return data, nil
	} else if err != nil {
		return data, err
	}
	// The decoder's own message can quote the file, which may hold secrets.
	var head envelope[json.RawMessage]
	if json.Unmarshal(stored.text, &head) != nil || head.Version == 0 {
		return data, Damaged(path)
	}
	if head.Version != version {
		return data, fmt.Errorf("%s has format version %d, and this release reads %d: it is kept; upgrade, or remove it",
			path, head.Version, version)
	}
	var decoded T
	if head.Data == nil || json.Unmarshal(*head.Data, &decoded) != nil {
		return data, Damaged(path)
	}
	return decoded, nil
}

// Damaged returns the error for a file whose content makes no sense.
func Damaged(path string) error {
	return fmt.Errorf("%s is damaged: it is kept, and its volume is not repaired until you remove it", path)
}

// Remove deletes the file if it is there.
func Remove(path string) error {
	forget(path)
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// InMemory reports whether files in dir never reach a disk, swap aside.
func InMemory(dir string) (bool, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return false, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return st.Type == unix.TMPFS_MAGIC || st.Type == unix.RAMFS_MAGIC, nil
}

// List returns the paths of the state files in dir, which need not exist.
func List(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		// A temporary file that a crash left behind ends in a number.
		if filepath.Ext(entry.Name()) == ".json" {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// Exists reports false only if there is certainly no such file.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
