package app

import (
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// held is an open file, or a mapping whose descriptor has been closed.
type held struct {
	file    *os.File
	mapping []byte
}

func hold(op Op, path string) (*held, error) {
	flags := os.O_RDWR | os.O_CREATE
	switch op {
	case OpOpen, OpOpenLocked:
		flags = os.O_RDONLY
	case OpOpenAppending:
		flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	}
	file, err := open(path, flags)
	if err == nil && op == OpOpenLocked {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil || op != OpMap {
		return &held{file: file}, err
	}
	var mapping []byte
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && size == 0 {
		size = int64(os.Getpagesize())
		err = file.Truncate(size)
	}
	if err == nil {
		mapping, err = unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	return &held{mapping: mapping}, errors.Join(err, file.Close())
}

func (h *held) read() (string, error) {
	if h.file == nil {
		return string(h.mapping), nil
	}
	data, err := io.ReadAll(io.NewSectionReader(h.file, 0, math.MaxInt64))
	return string(data), err
}

func (h *held) write(data string) error {
	if h.file == nil {
		copy(h.mapping, data)
		return nil
	}
	_, err := h.file.WriteString(data)
	return err
}

// fork starts a child that has the file, and waits for commands that never come.
func (h *held) fork() (pid int, err error) {
	commands, open, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer commands.Close()
	child, err := os.StartProcess(os.Args[0], []string{os.Args[0], "app"}, &os.ProcAttr{Files: []*os.File{commands, commands, commands, h.file}})
	if err != nil {
		return 0, errors.Join(err, open.Close())
	}
	go func() {
		defer open.Close()
		_, _ = child.Wait() // Being killed is its job.
	}()
	return child.Pid, nil
}

func (h *held) close() error {
	if h.file == nil {
		return unix.Munmap(h.mapping)
	}
	return h.file.Close()
}
