package app

import (
	"fmt"
	"io"
	"io/fs"
	"net/rpc"
	"net/rpc/jsonrpc"
	"time"
)

// Client commands an application, from any number of goroutines. A failed
// system call comes back as its errno, for errors.Is.
type Client struct{ rpc *rpc.Client }

// NewClient talks to an application through its standard output and input.
// It ends when that output does.
func NewClient(stdout io.Reader, stdin io.WriteCloser) *Client {
	return &Client{jsonrpc.NewClient(pipes{stdout, stdin})}
}

// Do sends any command, and blocks for as long as it does.
func (c *Client) Do(req Request) (Reply, error) {
	var reply Reply
	if err := c.rpc.Call("App.Do", req, &reply); err != nil {
		return reply, fmt.Errorf("asking the application to %s %s: %w", req.Op, req.Path, err)
	}
	if reply.Errno != 0 {
		return reply, &fs.PathError{Op: string(req.Op), Path: req.Path, Err: reply.Errno}
	}
	return reply, nil
}

func (c *Client) send(op Op, path, data string) error {
	_, err := c.Do(Request{Op: op, Path: path, Data: data})
	return err
}

// Read returns the text in a file.
func (c *Client) Read(path string) (string, error) {
	reply, err := c.Do(Request{Op: OpRead, Path: path})
	return reply.Data, err
}

// Write replaces the text in a file, and fsyncs it.
func (c *Client) Write(path, data string) error { return c.send(OpWrite, path, data) }

// WriteUnsynced is Write without the fsync, which leaves the flushing to close.
func (c *Client) WriteUnsynced(path, data string) error { return c.send(OpWriteUnsynced, path, data) }

// Stat describes a file. The kernel may answer from its cache.
func (c *Client) Stat(path string) (Info, error) {
	reply, err := c.Do(Request{Op: OpStat, Path: path})
	return reply.Info, err
}

// Chdir changes the working directory.
func (c *Client) Chdir(path string) error { return c.send(OpChdir, path, "") }

// Chroot changes the root directory, and leaves the working directory where it is.
func (c *Client) Chroot(path string) error { return c.send(OpChroot, path, "") }

// MountOverlay mounts an overlay filesystem with the given options.
func (c *Client) MountOverlay(path, options string) error {
	return c.send(OpMountOverlay, path, options)
}

// Fork starts a child that inherits a held file and does nothing. The child ends with the application.
func (c *Client) Fork(path string) (pid int, err error) {
	reply, err := c.Do(Request{Op: OpFork, Path: path})
	return reply.PID, err
}

// AwaitRead tries to read a file every 100 µs and returns when it first could.
// After the limit it returns the last error.
func (c *Client) AwaitRead(path string, limit time.Duration) (time.Time, error) {
	reply, err := c.Do(Request{Op: OpAwaitRead, Path: path, Period: limit})
	return reply.At, err
}

// Open holds a file open for reading.
func (c *Client) Open(path string) error { return c.send(OpOpen, path, "") }

// OpenWritable holds a file open for reading and writing, and makes it if need be.
func (c *Client) OpenWritable(path string) error { return c.send(OpOpenWritable, path, "") }

// OpenAppending holds a file open as a log is, and makes it if need be.
func (c *Client) OpenAppending(path string) error { return c.send(OpOpenAppending, path, "") }

// OpenLocked holds a file open for reading, with an exclusive flock.
func (c *Client) OpenLocked(path string) error { return c.send(OpOpenLocked, path, "") }

// SyncHeld fsyncs a held file.
func (c *Client) SyncHeld(path string) error { return c.send(OpSyncHeld, path, "") }

// Map holds a shared writable mapping of a file, and no descriptor. A new or empty file gets one page.
func (c *Client) Map(path string) error { return c.send(OpMap, path, "") }

// ReadHeld reads all of a held file or mapping.
func (c *Client) ReadHeld(path string) (string, error) {
	reply, err := c.Do(Request{Op: OpReadHeld, Path: path})
	return reply.Data, err
}

// WriteHeld writes on in a held file, or at the start of a mapping, and does not flush.
func (c *Client) WriteHeld(path, data string) error { return c.send(OpWriteHeld, path, data) }

// Close lets go of a held file or mapping.
func (c *Client) Close(path string) error { return c.send(OpClose, path, "") }

// StartWriter starts adding fsynced, checksummed records to a file, through any errors. See [Verify].
func (c *Client) StartWriter(path string, pause time.Duration) error {
	_, err := c.Do(Request{Op: OpStartWriter, Path: path, Period: pause})
	return err
}

// Progress says how far a writer has got, even while it is blocked.
func (c *Client) Progress(path string) (Progress, error) {
	reply, err := c.Do(Request{Op: OpProgress, Path: path})
	return reply.Progress, err
}

// StopWriter waits for a writer's current attempt, and says how far it got.
func (c *Client) StopWriter(path string) (Progress, error) {
	reply, err := c.Do(Request{Op: OpStopWriter, Path: path})
	return reply.Progress, err
}
