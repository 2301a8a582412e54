package filesystem

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// gated sends a filesystem's requests through a gate.
type gated struct {
	fuse.RawFileSystem
	gate    *gate
	habit   Habit
	handles *handles
}

type cancel = <-chan struct{}

// setGeneration gives all nodes the same, as libfuse does. go-fuse never uses an ID twice, so nothing is lost.
func (g gated) setGeneration(out *fuse.EntryOut) {
	if out.Generation = 0; g.habit == Generations {
		out.Generation = out.NodeId * 2654435761 % (1 << 32) // which cannot be guessed by counting
	}
}

func (g gated) GetAttr(c cancel, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if status := g.gate.pass(Getattr, in.Pid); !status.Ok() {
		return status
	}
	return g.RawFileSystem.GetAttr(c, in, out)
}

func (g gated) Statx(c cancel, in *fuse.StatxIn, out *fuse.StatxOut) fuse.Status {
	if status := g.gate.pass(Getattr, in.Pid); !status.Ok() {
		return status
	}
	return g.RawFileSystem.Statx(c, in, out)
}

func (g gated) StatFs(c cancel, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	if status := g.gate.pass(Statfs, in.Pid); !status.Ok() {
		return status
	}
	return g.RawFileSystem.StatFs(c, in, out)
}

func (g gated) Open(c cancel, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	op := Read
	if in.Flags&unix.O_ACCMODE != unix.O_RDONLY {
		op = Mutate
	}
	g.gate.pass(op, in.Pid)
	open := func() fuse.Status { return g.RawFileSystem.Open(c, in, out) }
	var status fuse.Status
	if g.habit == OneHandle {
		status = g.handles.share(in.NodeId, &out.Fh, open)
	} else {
		status = open()
	}
	if g.gate.keepsCache() {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	}
	return status
}

func (g gated) Lookup(c cancel, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	g.gate.pass(Lookup, in.Pid)
	defer g.setGeneration(out)
	return g.RawFileSystem.Lookup(c, in, name, out)
}

func (g gated) OpenDir(c cancel, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	g.gate.pass(List, in.Pid)
	return g.RawFileSystem.OpenDir(c, in, out)
}

func (g gated) ReadDir(c cancel, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	g.gate.pass(List, in.Pid)
	return g.RawFileSystem.ReadDir(c, in, out)
}

func (g gated) Access(c cancel, in *fuse.AccessIn) fuse.Status {
	g.gate.pass(Read, in.Pid)
	return g.RawFileSystem.Access(c, in)
}

func (g gated) Readlink(c cancel, in *fuse.InHeader) ([]byte, fuse.Status) {
	g.gate.pass(Read, in.Pid)
	return g.RawFileSystem.Readlink(c, in)
}

func (g gated) Read(c cancel, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	if status := g.gate.pass(Read, in.Pid); !status.Ok() {
		return nil, status
	}
	return g.RawFileSystem.Read(c, in, buf)
}

func (g gated) Flush(c cancel, in *fuse.FlushIn) fuse.Status {
	g.gate.pass(Flush, in.Pid)
	if g.handles.takeLoss(in.Fh) && g.gate.admitsLosses() {
		return fuse.Status(unix.ENOSPC)
	}
	return g.RawFileSystem.Flush(c, in)
}

func (g gated) Release(c cancel, in *fuse.ReleaseIn) {
	if g.handles.release(in.NodeId) {
		g.RawFileSystem.Release(c, in)
	}
}

func (g gated) Fsync(c cancel, in *fuse.FsyncIn) fuse.Status {
	g.gate.pass(Flush, in.Pid)
	return g.RawFileSystem.Fsync(c, in)
}

func (g gated) Create(c cancel, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	defer g.setGeneration(&out.EntryOut)
	return g.RawFileSystem.Create(c, in, name, out)
}

func (g gated) Tmpfile(c cancel, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	defer g.setGeneration(&out.EntryOut)
	return g.RawFileSystem.Tmpfile(c, in, out)
}

func (g gated) Write(c cancel, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	g.gate.pass(Mutate, in.Pid)
	if g.gate.losesWrites() {
		g.handles.lose(in.Fh)
		return in.Size, fuse.OK
	}
	return g.RawFileSystem.Write(c, in, data)
}

func (g gated) Writev(c cancel, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	g.gate.pass(Mutate, in.Pid)
	if g.gate.losesWrites() {
		g.handles.lose(in.Fh)
		return in.Size, fuse.OK
	}
	return g.RawFileSystem.Writev(c, in, data)
}

func (g gated) CopyFileRange(c cancel, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.CopyFileRange(c, in)
}

func (g gated) Fallocate(c cancel, in *fuse.FallocateIn) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.Fallocate(c, in)
}

func (g gated) SetAttr(c cancel, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.SetAttr(c, in, out)
}

func (g gated) Mknod(c cancel, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	defer g.setGeneration(out)
	return g.RawFileSystem.Mknod(c, in, name, out)
}

func (g gated) Mkdir(c cancel, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	defer g.setGeneration(out)
	return g.RawFileSystem.Mkdir(c, in, name, out)
}

func (g gated) Unlink(c cancel, in *fuse.InHeader, name string) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.Unlink(c, in, name)
}

func (g gated) Rmdir(c cancel, in *fuse.InHeader, name string) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.Rmdir(c, in, name)
}

func (g gated) Rename(c cancel, in *fuse.RenameIn, from, to string) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.Rename(c, in, from, to)
}

func (g gated) Link(c cancel, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	defer g.setGeneration(out)
	return g.RawFileSystem.Link(c, in, name, out)
}

func (g gated) Symlink(c cancel, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	defer g.setGeneration(out)
	return g.RawFileSystem.Symlink(c, in, target, name, out)
}

func (g gated) SetXAttr(c cancel, in *fuse.SetXAttrIn, name string, data []byte) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.SetXAttr(c, in, name, data)
}

func (g gated) RemoveXAttr(c cancel, in *fuse.InHeader, name string) fuse.Status {
	g.gate.pass(Mutate, in.Pid)
	return g.RawFileSystem.RemoveXAttr(c, in, name)
}
