package app

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Way is how a reader gets at its file.
type Way string

// The ways.
const (
	ByPath       Way = "path"              // it opens the file for each block
	ByDescriptor Way = "descriptor"        // it opens the file once
	ByMapping    Way = "mapping"           // it maps the file once
	ByWorkingDir Way = "working directory" // as ByPath, by a relative name, after one chdir of the whole application
)

// Ways returns them all.
func Ways() []Way { return []Way{ByPath, ByDescriptor, ByMapping, ByWorkingDir} }

// Block is how many bytes a reader reads at a time.
const Block = 128 << 10

// Pattern returns what a reader expects in a file of this name. No two blocks are alike, in any files.
func Pattern(name string, blocks int) []byte {
	data := make([]byte, blocks*Block)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(filepath.Base(name)))).Read(data) // It never fails.
	return data
}

// Reads is how a reader has fared, in blocks.
type Reads struct {
	Right, Wrong, Failed int
	FirstError           string `json:",omitempty"`
}

// StartReader starts reading a file that holds its [Pattern], round and round and through any errors.
// The kernel's cache is dropped before each round, so that every round asks the filesystem.
func (c *Client) StartReader(path string, way Way, pause time.Duration) error {
	_, err := c.Do(Request{Op: OpStartReader, Path: path, Way: way, Period: pause})
	return err
}

// Reads says how a reader has fared so far.
func (c *Client) Reads(path string) (Reads, error) {
	reply, err := c.Do(Request{Op: OpReads, Path: path})
	return reply.Reads, err
}

// StopReader waits for a reader's current block, and lets go of its file.
func (c *Client) StopReader(path string) (Reads, error) {
	reply, err := c.Do(Request{Op: OpStopReader, Path: path})
	return reply.Reads, err
}

type reader struct {
	path string
	want []byte
	// file is nil if it is opened for each block, and mapping unless the way is ByMapping.
	file              *os.File
	mapping           []byte
	stopping, stopped chan struct{}

	mu    sync.Mutex
	count Reads
}

func startReader(path string, way Way, pause time.Duration) (*reader, error) {
	info, err := stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size == 0 || info.Size%Block != 0 {
		return nil, fmt.Errorf("%s is not a whole number of blocks", path)
	}
	r := &reader{path: path, want: Pattern(path, int(info.Size/Block)), stopping: make(chan struct{}), stopped: make(chan struct{})}
	switch way {
	case ByPath:
	case ByWorkingDir:
		r.path, err = filepath.Base(path), os.Chdir(filepath.Dir(path))
	case ByDescriptor, ByMapping:
		if r.file, err = open(path, os.O_RDONLY); err == nil && way == ByMapping {
			r.mapping, err = unix.Mmap(int(r.file.Fd()), 0, len(r.want), unix.PROT_READ, unix.MAP_SHARED)
		}
	default:
		err = fmt.Errorf("unknown way %q", way)
	}
	if err == nil {
		go r.run(pause)
	}
	return r, err
}

func (r *reader) run(pause time.Duration) {
	defer close(r.stopped)
	debug.SetPanicOnFault(true)
	block := make([]byte, Block)
	for offset := 0; ; offset = (offset + Block) % len(r.want) {
		clear(block)
		err := r.read(block, offset)
		r.mu.Lock()
		switch {
		case err != nil:
			r.count.Failed, r.count.FirstError = r.count.Failed+1, cmp.Or(r.count.FirstError, err.Error())
		case bytes.Equal(block, r.want[offset:offset+Block]):
			r.count.Right++
		default:
			r.count.Wrong++
		}
		r.mu.Unlock()
		select {
		case <-r.stopping:
			return
		default:
			time.Sleep(pause)
		}
	}
}

func (r *reader) read(block []byte, offset int) (err error) {
	file := r.file
	if file == nil {
		if file, err = open(r.path, os.O_RDONLY); err != nil {
			return fmt.Errorf("open: %w", err)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
	}
	if offset == 0 {
		if r.mapping != nil {
			err = unix.Madvise(r.mapping, unix.MADV_DONTNEED) // A page that is mapped is not dropped.
		}
		if err = errors.Join(err, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil {
			return fmt.Errorf("dropping the cache: %w", err)
		}
	}
	if r.mapping == nil {
		_, err = file.ReadAt(block, int64(offset))
		return err
	}
	defer func() {
		if recover() != nil {
			err = errors.New("SIGBUS, which ends most programs")
		}
	}()
	copy(block, r.mapping[offset:])
	return nil
}

func (r *reader) reads() Reads {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count
}

func (r *reader) stop() Reads {
	close(r.stopping)
	<-r.stopped
	if r.mapping != nil {
		_ = unix.Munmap(r.mapping) // It is a mapping.
	}
	if r.file != nil {
		_ = r.file.Close() // The descriptor goes even if a dead mount cannot flush it.
	}
	return r.reads()
}
