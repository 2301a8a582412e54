package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// MaxData bounds what one request may carry or ask for. The kernel's default limit is 1 MiB.
const MaxData = 16 << 20

// resentBit marks the number of a request that FUSE_NOTIFY_RESEND has queued again.
const resentBit = 1 << 63

// ErrMalformed is what Parse returns for anything that the kernel would not send.
var ErrMalformed = errors.New("malformed FUSE request")

// Request is a request whose arguments have been checked. Each opcode sets only the fields that it has.
type Request struct {
	Op     Op
	Unique uint64
	Node   uint64
	Caller fuse.Caller

	// Name and NewName are single names within a directory.
	Name, NewName string
	// Text is a link's target, or the name of an extended attribute.
	Text string
	// Other is the new directory of a rename, the file of a link, or the request that is interrupted.
	Other uint64

	Handle    uint64
	HasHandle bool
	Offset    int64
	Size      uint32
	// Flags are those of open(2), renameat2(2) or setxattr(2). Mode has the umask applied, or is that of access(2).
	Flags, Mode uint32
	// FromCache is true for a write of dirty pages, which no caller waits for.
	FromCache bool
	Data      []byte
	Attr      fuse.SetAttrInCommon
	Forgotten []Forgotten
}

// Forgotten is a number of lookups of a node that the kernel gives back.
type Forgotten struct{ Node, Lookups uint64 }

// Resent reports whether the dead daemon had read the request, and so may have carried it out.
func (r *Request) Resent() bool { return r.Unique&resentBit != 0 }

// Changes reports whether carrying the request out twice could differ from doing so once.
func (r *Request) Changes() bool {
	switch r.Op {
	case Setattr, Symlink, Mknod, Mkdir, Unlink, Rmdir, Rename, Rename2, Link, Write, Create,
		Setxattr, Removexattr, Fallocate, CopyRange, CopyRange64, Tmpfile:
		return true
	default:
		return r.Op == Open && r.Flags&unix.O_TRUNC != 0
	}
}

// Parse reads one message. Data shares its memory. With an error, Unique is still set if there was a header.
func Parse(message []byte) (Request, error) {
	p := parser{message: message}
	header := fixed[fuse.InHeader](&p)
	r := Request{Op: Op(header.Opcode), Unique: header.Unique, Node: header.NodeId, Caller: header.Caller}
	if p.arguments(&r); p.malformed || int64(header.Length) != int64(len(message)) || r.Size > MaxData {
		return Request{Op: r.Op, Unique: r.Unique}, ErrMalformed
	}
	return r, nil
}

// parser reads on after a mistake, and gives zero values.
type parser struct {
	message, rest []byte
	malformed     bool
}

func (p *parser) arguments(r *Request) {
	switch r.Op {
	case Lookup, Unlink, Rmdir:
		r.Name = p.name()
	case Forget:
		r.Forgotten = []Forgotten{{r.Node, fixed[fuse.ForgetIn](p).Nlookup}}
	case BatchForget:
		for count := uint32(p.number()); count > 0 && !p.malformed; count-- {
			r.Forgotten = append(r.Forgotten, Forgotten{p.number(), p.number()})
		}
	case Interrupt:
		r.Other = fixed[fuse.InterruptIn](p).Unique
	case Getattr:
		in := fixed[fuse.GetAttrIn](p)
		r.Handle, r.HasHandle = in.Fh(), in.Flags()&fuse.FUSE_GETATTR_FH != 0
	case Setattr:
		r.Attr = fixed[fuse.SetAttrInCommon](p)
		r.Handle, r.HasHandle = r.Attr.GetFh()
		r.Offset = p.offset(r.Attr.Size)
	case Symlink:
		r.Name, r.Text = p.name(), p.text()
	case Mknod:
		in := fixed[fuse.MknodIn](p)
		r.Mode, r.Name = in.Mode&^(in.Umask&0o777), p.name()
	case Mkdir:
		in := fixed[fuse.MkdirIn](p)
		r.Mode, r.Name = in.Mode&^in.Umask, p.name()
	case Rename:
		r.Other, r.Name, r.NewName = p.number(), p.name(), p.name()
	case Rename2:
		in := fixed[fuse.RenameIn](p)
		r.Other, r.Flags, r.Name, r.NewName = in.Newdir, in.Flags, p.name(), p.name()
	case Link:
		r.Other, r.Name = fixed[fuse.LinkIn](p).Oldnodeid, p.name()
	case Open, Opendir:
		r.Flags = fixed[fuse.OpenIn](p).Flags
	case Create:
		in := fixed[fuse.CreateIn](p)
		r.Flags, r.Mode, r.Name = in.Flags, in.Mode&^in.Umask, p.name()
	case Access:
		r.Mode = fixed[fuse.AccessIn](p).Mask
	case Read, Readdir, Readdirplus:
		in := fixed[fuse.ReadIn](p)
		r.Handle, r.HasHandle, r.Offset, r.Size, r.Flags = in.Fh, true, p.offset(in.Offset), in.Size, in.Flags
	case Write:
		in := fixed[fuse.WriteIn](p)
		r.Handle, r.HasHandle, r.Offset, r.Size, r.Flags = in.Fh, true, p.offset(in.Offset), in.Size, in.Flags
		r.FromCache, r.Data = in.WriteFlags&fuse.WRITE_CACHE != 0, p.take(in.Size)
	case Release, Releasedir:
		in := fixed[fuse.ReleaseIn](p)
		r.Handle, r.HasHandle, r.Flags = in.Fh, true, in.Flags
	case Flush, Fsync, Fsyncdir, Getlk, Setlk, Setlkw: // each begins with the handle
		r.Handle, r.HasHandle = p.number(), true
	case Getxattr:
		r.Size, r.Text = fixed[fuse.GetXAttrIn](p).Size, p.text()
	case Listxattr:
		r.Size = fixed[fuse.GetXAttrIn](p).Size
	case Removexattr:
		r.Text = p.text()
	case Setxattr:
		in := fixed[fuse.SetXAttrIn](p)
		// A daemon may have asked for eight more bytes, of which the second is zero. That of a name never is.
		if len(p.rest) > 1 && p.rest[1] == 0 {
			p.take(8)
		}
		r.Flags, r.Size, r.Text, r.Data = in.Flags, in.Size, p.text(), p.take(in.Size)
	}
}

// requestType lists go-fuse's requests. Each has the kernel's layout, from the header on, and no pointer.
type requestType interface {
	fuse.InHeader | fuse.ForgetIn | fuse.InterruptIn | fuse.GetAttrIn | fuse.SetAttrInCommon | fuse.MknodIn |
		fuse.MkdirIn | fuse.RenameIn | fuse.LinkIn | fuse.OpenIn | fuse.CreateIn | fuse.AccessIn | fuse.ReadIn |
		fuse.WriteIn | fuse.ReleaseIn | fuse.GetXAttrIn | fuse.SetXAttrIn
}

// fixed reads the start of the message, and leaves the parser behind it.
func fixed[T requestType](p *parser) (in T) {
	size := unsafe.Sizeof(in)
	p.rest = p.message
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&in)), size), p.take(uint32(size)))
	return in
}

func (p *parser) take(size uint32) (taken []byte) {
	if uint64(size) > uint64(len(p.rest)) {
		p.malformed = true
		return nil
	}
	taken, p.rest = p.rest[:size], p.rest[size:]
	return taken
}

func (p *parser) number() uint64 {
	var word [8]byte
	copy(word[:], p.take(8))
	return binary.NativeEndian.Uint64(word[:])
}

func (p *parser) offset(value uint64) int64 {
	p.malformed = p.malformed || value > math.MaxInt64
	return int64(value)
}

func (p *parser) text() string {
	text, rest, ended := bytes.Cut(p.rest, []byte{0})
	if p.rest = rest; !ended || len(text) == 0 || len(text) >= unix.PathMax {
		p.malformed = true
		return ""
	}
	return string(text)
}

// name refuses whatever could lead out of a directory. The kernel asks for "." and ".." only to export a file by handle.
func (p *parser) name() string {
	name := p.text()
	p.malformed = p.malformed || name == "." || name == ".." || strings.Contains(name, "/")
	return name
}

// NoUser is the kernel's FUSE_INVALID_UIDGID. Requests have it if the daemon allows ID-mapped mounts.
const NoUser = 1<<32 - 1
