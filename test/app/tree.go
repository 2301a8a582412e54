package app

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Mkdir makes a directory.
func (c *Client) Mkdir(path string) error { return c.send(OpMkdir, path, "") }

// Rename renames a file or a directory.
func (c *Client) Rename(from, to string) error { return c.send(OpRename, from, to) }

// Remove removes a file or an empty directory.
func (c *Client) Remove(path string) error { return c.send(OpRemove, path, "") }

// Symlink makes a link at path.
func (c *Client) Symlink(target, path string) error { return c.send(OpSymlink, path, target) }

// Chmod makes a file its owner's alone.
func (c *Client) Chmod(path string) error { return c.send(OpChmod, path, "") }

// List returns the names in a directory, sorted.
func (c *Client) List(path string) ([]string, error) {
	reply, err := c.Do(Request{Op: OpList, Path: path})
	return strings.Fields(reply.Data), err
}

// ListHeld reads a few more entries of a directory that is held open.
func (c *Client) ListHeld(path string) error { return c.send(OpListHeld, path, "") }

func changeTree(req Request, reply *Reply) error {
	switch req.Op {
	case OpMkdir:
		return os.Mkdir(req.Path, 0o755)
	case OpRename:
		return unix.Rename(req.Path, req.Data)
	case OpRemove:
		return os.Remove(req.Path)
	case OpSymlink:
		return os.Symlink(req.Data, req.Path)
	case OpChmod:
		return os.Chmod(req.Path, 0o600)
	case OpList:
		dir, err := open(req.Path, os.O_RDONLY)
		if err != nil {
			return err
		}
		names, err := dir.Readdirnames(-1)
		reply.Data = strings.Join(slices.Sorted(slices.Values(names)), " ")
		return errors.Join(err, dir.Close())
	default:
		return fmt.Errorf("unknown command %q", req.Op)
	}
}
