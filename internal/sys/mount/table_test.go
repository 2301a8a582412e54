package mount

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOddLinesAreReadAndHideNoOthers(t *testing.T) {
	table := parseTable(`21 1 0:5 /a\040b /with\040space\012and\134 rw shared:1 master:2 propagate_from:3 - fuse.s3fs my\040bucket rw
this is no mount
22 1 0:6 / /no-source rw - tmpfs  rw,size=1k
23 1 0:7 / /9p rw - 9p drvfs rw,aname=C:\Program Files,trans=fd
24 1 0:8 / /cut rw shared:4
25 1 259:300 / /selinux rw - ext4 /dev/nvme0n1 rw,context="system_u:object_r:t:s0:c1,ro",errors=remount-ro`)
	require.Len(t, table, 4)
	assert.Equal(t, Entry{
		ID: 21, Parent: 1, Device: unix.Mkdev(0, 5), Root: "/a b", Path: "/with space\nand\\", Options: "rw",
		Shared: true, Slave: true, Type: "fuse.s3fs", Source: "my bucket", SuperOptions: "rw",
	}, table[0])
	assert.Equal(t, []string{"", "rw,size=1k"}, []string{table[1].Source, table[1].SuperOptions})
	assert.Equal(t, `rw,aname=C:\Program Files,trans=fd`, table[2].SuperOptions)
	assert.Equal(t, unix.Mkdev(259, 300), table[3].Device)
	assert.False(t, table[3].ReadOnly(), "the ro is within quotes")
	assert.True(t, table[3].BlockBacked())
}

// The file is from a real node, after a FUSE daemon was killed.
func TestSubPathOfADeadDaemonKeepsItsDirectory(t *testing.T) {
	table, err := ReadTable("testdata/mountinfo-daemon-killed.txt")
	require.NoError(t, err)
	require.Len(t, table, 14)
	bind := table[2]
	assert.Equal(t, "/dir", bind.Subtree())
	assert.True(t, bind.Unlinked())
	assert.Equal(t, []Propagation{Shared, Private, Slave}, []Propagation{bind.Propagation(), table[8].Propagation(), table[11].Propagation()})
}

func TestNFSShowsItsSubtreeInTheSource(t *testing.T) {
	for source, want := range map[string]string{"10.0.0.1:/": "/", "nas:/export/dir/": "/export/dir", "[fd00::1]:/a": "/a", "nas://dir": "/dir"} {
		assert.Equal(t, want, Entry{Type: "nfs4", Root: "/", Source: source}.Subtree())
	}
}

func TestServerIsReadFromTheOptions(t *testing.T) {
	for want, entry := range map[string]Entry{
		"10.0.0.1:2049":   {Type: "nfs4", SuperOptions: "rw,clientaddr=10.9.9.9,port=0,addr=10.0.0.1"},
		"127.0.0.1:20049": {Type: "nfs4", SuperOptions: "rw,port=20049,addr=127.0.0.1"},
		"[fd00::1]:445":   {Type: "cifs", SuperOptions: "addr=fd00::1"},
		"":                {Type: "fuse", Source: "https://user:password@host", SuperOptions: "addr=x"},
	} {
		assert.Equal(t, want, entry.Server())
	}
}

func TestFilesystemsOnDisksAreBlockBacked(t *testing.T) {
	for fstype, want := range map[string]bool{"btrfs": true, "zfs": true, "nfs4": false, "fuse.s3fs": false, "tmpfs": false} {
		assert.Equal(t, want, Entry{Type: fstype, Device: unix.Mkdev(0, 50)}.BlockBacked(), fstype)
	}
	assert.True(t, Entry{Type: "fuseblk", Device: unix.Mkdev(8, 1)}.BlockBacked())
}

func TestVisibleLeavesOutWhatIsCovered(t *testing.T) {
	table := parseTable(`1 1 0:1 / / rw - tmpfs root rw
2 1 0:2 / /k/pod rw - fuse under-the-bind rw
3 1 0:1 /k /k rw - tmpfs root rw
4 3 0:2 / /k/pod rw - fuse dead rw
5 4 0:3 / /k/pod/nested rw - tmpfs under-the-fresh rw
6 4 0:4 / /k/pod rw - fuse fresh rw
7 3 0:5 / /k/podx rw - fuse neighbour rw`)
	layers := map[int]int{}
	for _, s := range table.Visible() {
		layers[s.ID] = s.Layers
	}
	assert.Equal(t, map[int]int{1: 1, 3: 1, 6: 2, 7: 1}, layers)
	assert.Equal(t, []Entry{table[5], table[3]}, table.Pile("/k/pod"))
}

func TestBelowGoesByWholeNames(t *testing.T) {
	for _, tc := range []struct{ dir, target, want string }{
		{"/a", "/a", "."}, {"/a", "/a/b/c", "b/c"}, {"/", "/a", "a"}, {"/", "/", "."}, {"/a", "/ab", ""}, {"/a/b", "/a", ""},
	} {
		got, ok := Below(tc.dir, tc.target)
		if assert.Equal(t, tc.want != "", ok, "%v", tc); ok {
			assert.Equal(t, tc.want, got)
		}
	}
}

func FuzzParseTable(f *testing.F) {
	f.Add("21 1 0:5 /a\\040b /x rw shared:1 - fuse s rw,a=\"b,c\"\n22 21 0:6 / /x rw - nfs4 h:/e rw\n")
	f.Add("1 2 0:1 / /a rw - t s o\n2 1 0:1 / /a/b rw - t s o\n3 3 0:1 /\\ /\\777 rw - t  ")
	f.Fuzz(func(t *testing.T, text string) {
		const sane = "900 899 0:9 / /sane rw - tmpfs s rw\n"
		table := parseTable(text + "\n" + sane)
		require.Equal(t, parseTable(sane)[0], table[len(table)-1])
		for _, s := range table.Visible() {
			require.True(t, strings.HasPrefix(s.Path, "/"))
			require.Equal(t, s.Path, table.Pile(s.Path)[0].Path)
			_, _ = s.Subtree(), s.ReadOnly()
		}
	})
}

func FuzzSplitOptions(f *testing.F) {
	f.Add(`rw,context="a,b",,x=`)
	f.Fuzz(func(t *testing.T, options string) {
		split := SplitOptions(options)
		require.Equal(t, split, SplitOptions(strings.Join(split, ",")))
	})
}

func FuzzServer(f *testing.F) {
	f.Add("rw,vers=4.1,port=20049,addr=127.0.0.1")
	f.Add(`context="a,addr=b",addr=fe80::1,port=0`)
	f.Fuzz(func(t *testing.T, options string) {
		server := Entry{Type: "nfs4", SuperOptions: options}.Server()
		require.Equal(t, HasOption(options, "addr"), server != "")
		require.False(t, server == "" && IsTunnel(server))
		require.Equal(t, "10.0.0.1:7", Entry{Type: "nfs4", SuperOptions: "addr=10.0.0.1,port=7," + options}.Server())
	})
}
