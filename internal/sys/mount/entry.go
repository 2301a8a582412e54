package mount

import (
	"fmt"
	"net"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Entry is one line of a mount table.
type Entry struct {
	ID, Parent int
	Device     uint64
	// Root is the directory of the filesystem that is mounted; see Subtree.
	Root string
	Path string
	// Options belong to this mount, SuperOptions to its filesystem.
	Options      string
	Shared       bool
	Slave        bool
	Type         string
	Source       string
	SuperOptions string
}

// deletedSuffix ends the root of a bind whose directory the kernel has dropped,
// which it does on the first lookup after a FUSE daemon dies.
const deletedSuffix = "//deleted"

// Copy returns an entry that does not keep the text of its whole table in memory.
func (e Entry) Copy() Entry {
	for _, field := range []*string{&e.Root, &e.Path, &e.Options, &e.Type, &e.Source, &e.SuperOptions} {
		*field = strings.Clone(*field)
	}
	return e
}

// IsFUSE reports whether a process serves the filesystem through /dev/fuse.
func (e Entry) IsFUSE() bool { return e.Type == "fuse" || strings.HasPrefix(e.Type, "fuse.") }

// IsNFS reports whether the kernel's NFS client serves the filesystem.
func (e Entry) IsNFS() bool { return e.Type == "nfs" || e.Type == "nfs4" }

// BlockBacked reports whether the filesystem lies on a disk of this node. Btrfs
// and ZFS do, although they show an anonymous device number.
func (e Entry) BlockBacked() bool {
	// A Lustre client makes up a device number that has a major. Its source is "NID:/NAME".
	if e.Type == "lustre" && strings.Contains(e.Source, ":/") {
		return false
	}
	return unix.Major(e.Device) != 0 || e.Type == "btrfs" || e.Type == "zfs" || e.Type == "bcachefs"
}

// Remote reports whether a daemon or a server stands behind the filesystem.
func (e Entry) Remote() bool {
	return e.IsFUSE() || e.IsNFS() ||
		slices.Contains([]string{"cifs", "smb3", "ceph", "lustre", "9p", "virtiofs", "beegfs", "gpfs", "afs", "wekafs"}, e.Type)
}

// SoleUser returns the one user whom a FUSE mount without allow_other lets in. Not even root is another.
func (e Entry) SoleUser() (uid, gid uint32, ok bool) {
	if !e.IsFUSE() || HasOption(e.SuperOptions, "allow_other") {
		return 0, 0, false
	}
	user, _ := optionValue(e.SuperOptions, "user_id")
	group, _ := optionValue(e.SuperOptions, "group_id")
	_, err := fmt.Sscan(user+" "+group, &uid, &gid)
	return uid, gid, err == nil
}

// OverlayLayers returns an overlay's directories, as whoever mounted it spelt them.
func (e Entry) OverlayLayers() (dirs []string) {
	if e.Type != "overlay" {
		return nil
	}
	for _, option := range SplitOptions(e.SuperOptions) {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "lowerdir":
			dirs = append(dirs, strings.Split(unescape(value), ":")...)
		case "lowerdir+", "datadir+", "upperdir":
			dirs = append(dirs, unescape(value))
		}
	}
	return dirs
}

// Subtree returns the mounted directory's path within its filesystem. NFS
// always shows "/" as the root, and puts that path in the source instead.
func (e Entry) Subtree() string {
	if _, export, ok := strings.Cut(e.Source, ":/"); ok && e.IsNFS() {
		return path.Clean("/" + export)
	}
	return strings.TrimSuffix(e.Root, deletedSuffix)
}

// Unlinked reports whether the mounted directory or file has lost its name.
// The kernel refuses to attach a clone of such a mount.
func (e Entry) Unlinked() bool { return strings.HasSuffix(e.Root, deletedSuffix) }

// ReadOnly reports whether the filesystem itself refuses writes, whatever this
// mount allows. After an error, ext4 shows "ro" up to Linux 6.11 and
// "emergency_ro" from 6.15.
func (e Entry) ReadOnly() bool {
	return HasOption(e.SuperOptions, "ro") || HasOption(e.SuperOptions, "emergency_ro")
}

// Server returns the host and port of an NFS or SMB server, or "". The source is left alone, since it can hold a password.
func (e Entry) Server() string {
	var port string
	switch {
	case e.IsNFS():
		port = "2049"
	case e.Type == "cifs" || e.Type == "smb3":
		port = "445"
	default:
		return ""
	}
	host, ok := optionValue(e.SuperOptions, "addr")
	if !ok {
		return ""
	}
	if given, ok := optionValue(e.SuperOptions, "port"); ok && given != "0" {
		port = given
	}
	return net.JoinHostPort(host, port)
}

// IsTunnel reports whether a server's address is this machine's own, which says nothing of the server behind it.
func IsTunnel(server string) bool {
	host, _, _ := net.SplitHostPort(server)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// HasOption reports whether a comma-separated list holds the named option.
func HasOption(options, name string) bool {
	_, ok := optionValue(options, name)
	return ok
}

// optionValue returns the value of the named option. A comma between double quotes,
// as in an SELinux context, separates nothing.
func optionValue(options, name string) (value string, ok bool) {
	for _, option := range SplitOptions(options) {
		if key, value, _ := strings.Cut(option, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// SplitOptions cuts a list of mount options at its unquoted commas.
func SplitOptions(options string) []string {
	quoted := false
	return strings.FieldsFunc(options, func(r rune) bool {
		quoted = quoted != (r == '"')
		return r == ',' && !quoted
	})
}

// Below returns the path of target relative to dir, "." for dir itself, and
// false if it lies elsewhere. Both must be clean and absolute.
func Below(dir, target string) (string, bool) {
	if target == dir {
		return ".", true
	}
	rest, ok := strings.CutPrefix(target, strings.TrimSuffix(dir, "/"))
	if !ok {
		return "", false
	}
	return strings.CutPrefix(rest, "/")
}
