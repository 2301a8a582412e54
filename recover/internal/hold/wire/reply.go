package wire

import (
	"encoding/binary"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// replyType lists go-fuse's answers. Each has the kernel's layout, and no pointer.
type replyType interface {
	fuse.OutHeader | fuse.EntryOut | fuse.AttrOut | fuse.OpenOut | fuse.CreateOut | fuse.WriteOut | fuse.StatfsOut | fuse.GetXAttrOut
}

// Encode returns an answer's bytes.
func Encode[T replyType](out T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&out)), unsafe.Sizeof(out))
}

// Reply returns the parts of the message that answers a request. An error has no body.
func Reply(unique uint64, errno unix.Errno, body []byte) [][]byte {
	if errno != 0 {
		body = nil
	}
	header := fuse.OutHeader{Unique: unique, Status: -int32(errno)}
	header.Length = uint32(int(unsafe.Sizeof(header)) + len(body))
	return [][]byte{Encode(header), body}
}

// Resend returns the notification that queues every unanswered request again.
func Resend() []byte {
	return Encode(fuse.OutHeader{Length: uint32(unsafe.Sizeof(fuse.OutHeader{})), Status: -fuse.NOTIFY_RESEND})
}

// Entry is one name in a listing.
type Entry struct {
	Name  string
	Inode uint64
	// Type is as in getdents(2).
	Type uint8
}

// AppendEntry adds to the answer to a Readdir or a Readdirplus. next is the offset of the entry after it.
func AppendEntry(body []byte, op Op, e Entry, next int64) []byte {
	if op == Readdirplus { // node 0 says that there are no attributes
		body = append(body, Encode(fuse.EntryOut{})...)
	}
	order := binary.NativeEndian
	body = order.AppendUint64(order.AppendUint64(body, e.Inode), uint64(next))
	body = order.AppendUint32(order.AppendUint32(body, uint32(len(e.Name))), uint32(e.Type))
	return append(append(body, e.Name...), make([]byte, -len(e.Name)&7)...)
}

// Attr converts what statx(2) says.
func Attr(st *unix.Statx_t) fuse.Attr {
	return fuse.Attr{
		Ino: st.Ino, Size: st.Size, Blocks: st.Blocks, Blksize: st.Blksize, Mode: uint32(st.Mode), Nlink: st.Nlink,
		Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid}, Rdev: uint32(unix.Mkdev(st.Rdev_major, st.Rdev_minor)),
		Atime: uint64(st.Atime.Sec), Mtime: uint64(st.Mtime.Sec), Ctime: uint64(st.Ctime.Sec),
		Atimensec: st.Atime.Nsec, Mtimensec: st.Mtime.Nsec, Ctimensec: st.Ctime.Nsec,
	}
}
