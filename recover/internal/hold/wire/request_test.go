package wire

import (
	"encoding/binary"
	"math"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// message returns a request as the kernel sends it.
func message[T requestType](op Op, in T, tail string) []byte {
	whole := slices.Concat(unsafe.Slice((*byte)(unsafe.Pointer(&in)), unsafe.Sizeof(in)), []byte(tail))
	binary.NativeEndian.PutUint32(whole, uint32(len(whole)))
	binary.NativeEndian.PutUint32(whole[4:], uint32(op))
	binary.NativeEndian.PutUint64(whole[8:], 2)
	return whole
}

func words(values ...uint64) string {
	var text []byte
	for _, value := range values {
		text = binary.NativeEndian.AppendUint64(text, value)
	}
	return string(text)
}

var wellFormed = []struct {
	message []byte
	want    Request
}{
	{message(Lookup, fuse.InHeader{NodeId: 7}, "name\x00"), Request{Op: Lookup, Node: 7, Name: "name"}},
	{message(Rename, fuse.InHeader{}, words(9)+"a\x00b\x00"), Request{Op: Rename, Other: 9, Name: "a", NewName: "b"}},
	{message(Symlink, fuse.InHeader{}, "a\x00../b\x00"), Request{Op: Symlink, Name: "a", Text: "../b"}},
	{message(Mkdir, fuse.MkdirIn{Mode: 0o777, Umask: 0o22}, "a\x00an extension"), Request{Op: Mkdir, Mode: 0o755, Name: "a"}},
	{message(BatchForget, fuse.InHeader{}, words(2, 5, 1, 6, 3)), Request{Op: BatchForget, Forgotten: []Forgotten{{5, 1}, {6, 3}}}},
	{
		message(Write, fuse.WriteIn{Fh: 3, Offset: 4, Size: 2, Flags: unix.O_APPEND, WriteFlags: fuse.WRITE_CACHE}, "ab"),
		Request{Op: Write, Handle: 3, HasHandle: true, Offset: 4, Size: 2, Flags: unix.O_APPEND, FromCache: true, Data: []byte("ab")},
	},
	{message(Setxattr, fuse.SetXAttrIn{Size: 1}, "user.a\x00b"), Request{Op: Setxattr, Size: 1, Text: "user.a", Data: []byte("b")}},
	{message(Setxattr, fuse.SetXAttrIn{Size: 1}, words(1)+"user.a\x00b"), Request{Op: Setxattr, Size: 1, Text: "user.a", Data: []byte("b")}},
	{message(9999, fuse.InHeader{}, "of a later kernel"), Request{Op: 9999}},
}

var malformed = map[string][]byte{
	"a name with a slash":       message(Lookup, fuse.InHeader{}, "a/b\x00"),
	"the directory above":       message(Lookup, fuse.InHeader{}, "..\x00"),
	"a second name that is bad": message(Rename2, fuse.RenameIn{}, "a\x00..\x00"),
	"a name with no end":        message(Unlink, fuse.InHeader{}, "a"),
	"an empty name":             message(Rmdir, fuse.InHeader{}, "\x00"),
	"no arguments":              message(Read, fuse.InHeader{}, ""),
	"a read that is too large":  message(Read, fuse.ReadIn{Size: MaxData + 1}, ""),
	"a negative offset":         message(Read, fuse.ReadIn{Offset: math.MaxInt64 + 1}, ""),
	"less data than is said":    message(Write, fuse.WriteIn{Size: 3}, "ab"),
	"fewer nodes than are said": message(BatchForget, fuse.InHeader{}, words(math.MaxUint32, 5, 1)),
	"another length":            append(message(Statfs, fuse.InHeader{}, ""), 0),
}

func TestRequestsAreRead(t *testing.T) {
	for _, tc := range wellFormed {
		got, err := Parse(tc.message)
		require.NoError(t, err, tc.want.Op)
		tc.want.Unique = 2
		assert.Equal(t, tc.want, got)
	}
}

func TestMalformedRequestCanStillBeAnswered(t *testing.T) {
	for name, text := range malformed {
		got, err := Parse(text)
		require.ErrorIs(t, err, ErrMalformed, name)
		assert.Equal(t, Request{Op: got.Op, Unique: 2}, got, name)
	}
}

func FuzzParse(f *testing.F) {
	for _, tc := range wellFormed {
		f.Add(tc.message)
	}
	for _, text := range malformed {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if text = slices.Clone(text); len(text) >= 4 { // or hardly any would get past the header
			binary.NativeEndian.PutUint32(text, uint32(len(text)))
		}
		r, err := Parse(text)
		if err != nil {
			require.Equal(t, Request{Op: r.Op, Unique: r.Unique}, r)
			return
		}
		for _, name := range []string{r.Name, r.NewName} {
			require.True(t, name == "" || (filepath.IsLocal(name) && filepath.Base(name) == name && name != "."), "%q", name)
		}
		require.LessOrEqual(t, r.Size, uint32(MaxData))
		require.GreaterOrEqual(t, r.Offset, int64(0))
		require.LessOrEqual(t, len(r.Data)+8*len(r.Forgotten), len(text))
	})
}
