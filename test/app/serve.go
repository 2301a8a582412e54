package app

import (
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Serve answers commands until in ends.
func Serve(in io.Reader, out io.WriteCloser) error {
	server := rpc.NewServer()
	if err := server.RegisterName("App", &application{}); err != nil {
		return fmt.Errorf("offering commands: %w", err)
	}
	server.ServeCodec(jsonrpc.NewServerCodec(pipes{in, out}))
	return nil
}

type application struct {
	held    table[*held]
	writers table[*writer]
	readers table[*reader]
	traps   traps
}

// Do runs a command. An errno is a result; only a bad command is an error.
func (a *application) Do(req Request, reply *Reply) error {
	err := a.run(req, reply)
	reply.At = time.Now()
	if errors.As(err, &reply.Errno) {
		return nil
	}
	return err
}

func (a *application) run(req Request, reply *Reply) (err error) {
	switch req.Op {
	case OpRead:
		reply.Data, err = read(req.Path)
	case OpWrite, OpWriteUnsynced:
		err = write(req.Path, os.O_TRUNC, []byte(req.Data), 0, req.Op == OpWrite)
	case OpStat:
		reply.Info, err = stat(req.Path)
	case OpChdir:
		err = os.Chdir(req.Path)
	case OpChroot:
		err = unix.Chroot(req.Path)
	case OpMountOverlay:
		err = unix.Mount("overlay", req.Path, "overlay", 0, req.Data)
	case OpFork:
		err = a.held.use(req.Path, func(h *held) (err error) { reply.PID, err = h.fork(); return err })
	case OpAwaitRead:
		reply.Data, err = awaitRead(req.Path, req.Period)
	case OpOpen, OpOpenWritable, OpOpenAppending, OpOpenLocked, OpMap:
		err = a.held.add(req.Path, func() (*held, error) { return hold(req.Op, req.Path) })
	case OpReadHeld:
		err = a.held.use(req.Path, func(h *held) (err error) { reply.Data, err = h.read(); return err })
	case OpWriteHeld:
		err = a.held.use(req.Path, func(h *held) error { return h.write(req.Data) })
	case OpSyncHeld:
		err = a.held.use(req.Path, func(h *held) error { return h.file.Sync() })
	case OpListHeld:
		err = a.held.use(req.Path, func(h *held) error { _, err := unix.Getdents(int(h.file.Fd()), make([]byte, 64)); return err })
	case OpClose:
		err = a.held.remove(req.Path, (*held).close)
	case OpStartWriter:
		err = a.writers.add(req.Path, func() (*writer, error) { return startWriter(req.Path, req.Period), nil })
	case OpProgress:
		err = a.writers.use(req.Path, func(w *writer) error { reply.Progress = w.progress(); return nil })
	case OpStopWriter:
		err = a.writers.remove(req.Path, func(w *writer) error { reply.Progress = w.stop(); return nil })
	case OpStartReader:
		err = a.readers.add(req.Path, func() (*reader, error) { return startReader(req.Path, req.Way, req.Period) })
	case OpReads:
		err = a.readers.use(req.Path, func(r *reader) error { reply.Reads = r.reads(); return nil })
	case OpStopReader:
		err = a.readers.remove(req.Path, func(r *reader) error { reply.Reads = r.stop(); return nil })
	case OpTrap:
		a.traps.add(req.Signal)
	case OpTrapped:
		reply.Signals = a.traps.list()
	default:
		err = changeTree(req, reply)
	}
	return err
}

// open keeps the file out of Go's poller: registering it asks the filesystem,
// and would stop the whole program if that hangs.
func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func read(path string) (string, error) {
	file, err := open(path, os.O_RDONLY)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(file)
	return string(data), errors.Join(err, file.Close())
}

func write(path string, flags int, data []byte, offset int64, sync bool) error {
	file, err := open(path, os.O_WRONLY|os.O_CREATE|flags)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, offset); err == nil && sync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func stat(path string) (Info, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return Info{Mode: info.Mode(), Size: info.Size(), Device: info.Sys().(*syscall.Stat_t).Dev}, nil
}

func awaitRead(path string, limit time.Duration) (string, error) {
	pause := unix.NsecToTimespec(int64(100 * time.Microsecond)) // finer than Go's timers
	for deadline := time.Now().Add(limit); ; {
		if data, err := read(path); err == nil || time.Now().After(deadline) {
			return data, err
		}
		_ = unix.Nanosleep(&pause, nil)
	}
}
