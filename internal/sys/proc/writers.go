package proc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// Question asks a search for a sign of unwritten data on any of some filesystems.
type Question struct {
	Devices []uint64
	// Found is called with a description of the first sign, if there is one.
	Found func(sign string)
}

// FindWriters answers any number of questions in one pass over the processes. Unless it returns
// nil, one that has had no sign is not answered. deviceOf is asked about a file whose mount is
// in no table, as after a lazy unmount. It may wait for that file's server.
//
// Reading a process's mappings waits while that process is stuck in a fault on
// a hung mount, and the end of ctx does not cut that short. So reached is told of each process before it is read.
func FindWriters(ctx context.Context, questions []Question, deviceOf func(context.Context, *os.File) (uint64, error), reached func(pid int)) error {
	pids, err := listPIDs()
	if err != nil {
		return fmt.Errorf("listing processes: %w", err)
	}
	s := writerSearch{
		open: slices.Clone(questions), deviceOf: deviceOf,
		sees: map[uint64][]uint64{}, devices: map[int]uint64{}, others: map[int]uint64{}, servers: map[string][]uint64{},
	}
	for _, q := range questions {
		s.wanted = append(s.wanted, q.Devices...)
	}
	for i := 0; i < len(pids) && ctx.Err() == nil; i++ {
		s.readMounts(liveThread(pids[i]))
	}
	for i := 0; i < len(pids) && len(s.open) > 0 && ctx.Err() == nil; i++ {
		reached(pids[i])
		s.examine(ctx, liveThread(pids[i])) // it may have been killed since the first loop
	}
	for _, server := range slices.Sorted(maps.Keys(s.servers)) {
		if s.asks(s.servers[server]) && ctx.Err() == nil && writesInFlight(server) {
			s.found(s.servers[server], "the kernel has writes on their way to "+server)
		}
	}
	return context.Cause(ctx)
}

// liveThread returns pid, unless its first thread has ended. A killed process
// is left so while another thread waits in close, and only that one shows anything.
func liveThread(pid int) int {
	if MountNamespace(pid) == 0 {
		threads, _ := numbered(Path(pid, "task"), -1)
		if i := slices.IndexFunc(threads, func(tid int) bool { return MountNamespace(tid) != 0 }); i >= 0 {
			return threads[i]
		}
	}
	return pid
}

// writerSearch is the state of FindWriters.
type writerSearch struct {
	// open holds the questions that have had no sign, and wanted the filesystems of all.
	open     []Question
	wanted   []uint64
	deviceOf func(context.Context, *os.File) (uint64, error)
	// These have the wanted filesystems by mount namespace, by mount ID, and by NFS server.
	sees    map[uint64][]uint64
	devices map[int]uint64
	servers map[string][]uint64
	// others has a bit for each other mount ID. The namespaces of a node can have a million.
	others map[int]uint64
}

func (q Question) concerns(devices []uint64) bool {
	return slices.ContainsFunc(devices, func(device uint64) bool { return slices.Contains(q.Devices, device) })
}

// asks reports whether an open question is about one of these filesystems.
func (s *writerSearch) asks(devices []uint64) bool {
	return slices.ContainsFunc(s.open, func(q Question) bool { return q.concerns(devices) })
}

// found answers the open questions about any of these filesystems.
func (s *writerSearch) found(devices []uint64, sign string) {
	s.open = slices.DeleteFunc(s.open, func(q Question) bool {
		if q.concerns(devices) {
			q.Found(sign)
		}
		return q.concerns(devices)
	})
}

// noteMount reports whether the mount is of a wanted filesystem.
func (s *writerSearch) noteMount(id int, device uint64) (wanted bool) {
	if wanted = slices.Contains(s.wanted, device); wanted {
		s.devices[id] = device
	} else {
		s.others[id/64] |= 1 << (uint(id) % 64)
	}
	return wanted
}

func (s *writerSearch) readMounts(pid int) {
	ns := MountNamespace(pid)
	if _, known := s.sees[ns]; known {
		return
	}
	s.sees[ns] = nil
	table, _ := mount.ReadNamespaceTable(pid) // its descriptors are examined all the same
	for _, e := range table {
		if s.noteMount(e.ID, e.Device) {
			if s.sees[ns] = append(s.sees[ns], e.Device); e.IsNFS() {
				s.servers[e.Server()] = append(s.servers[e.Server()], e.Device)
			}
		}
	}
}

func (s *writerSearch) examine(ctx context.Context, pid int) {
	found := func(devices []uint64, how string) {
		if s.asks(devices) && ctx.Err() == nil {
			s.found(devices, Describe(pid)+" "+how)
		}
	}
	fds, errFDs := writableFDs(ctx, pid)
	text, errMaps := os.ReadFile(Path(pid, "maps"))
	if err := cmp.Or(errFDs, errMaps); err != nil && !isGone(err) {
		found(s.wanted, "cannot be examined: "+err.Error())
	}
	for i := 0; i < len(fds) && ctx.Err() == nil; i++ {
		if devices, err := s.writtenThrough(ctx, pid, fds[i]); err != nil {
			found(s.wanted, "writes to a file whose filesystem cannot be told: "+err.Error())
		} else {
			found(devices, "has a file open for writing")
		}
	}
	found(mappedWritable(string(text)), "has a file mapped for writing")
	// A blocked thread does not say on which filesystem.
	if seen := s.sees[MountNamespace(pid)]; s.asks(seen) && !isKernelThread(pid) {
		if how := blockedWriting(pid); how != "" {
			found(seen, how)
		}
	}
}

// writableFDs leaves out a process's descriptors that are open only for reading. The mode of
// each link shows that, at a third of the cost of its fdinfo, and without a call on the file.
func writableFDs(ctx context.Context, pid int) ([]int, error) {
	dir, err := os.Open(Path(pid, "fd"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	return numbersAmong(slices.DeleteFunc(names, func(name string) bool {
		var link unix.Stat_t
		return ctx.Err() != nil || (unix.Fstatat(int(dir.Fd()), name, &link, unix.AT_SYMLINK_NOFOLLOW) == nil && link.Mode&unix.S_IWUSR == 0)
	})), err
}

// writtenThrough returns the filesystems that a descriptor may write to.
func (s *writerSearch) writtenThrough(ctx context.Context, pid, fd int) ([]uint64, error) {
	info := read(pid, "fdinfo/"+strconv.Itoa(fd))
	flags, errFlags := strconv.ParseUint(field(info, "flags"), 8, 64)
	id, errID := strconv.Atoi(field(info, "mnt_id"))
	if errFlags != nil || errID != nil || flags&unix.O_ACCMODE == unix.O_RDONLY {
		return nil, nil
	}
	if device, ours := s.devices[id]; ours {
		return []uint64{device}, nil
	} else if s.others[id/64]&(1<<(uint(id)%64)) != 0 {
		return nil, nil
	}
	link := Path(pid, "fd/"+strconv.Itoa(fd))
	if name, _ := os.Readlink(link); !strings.HasPrefix(name, "/") { // a pipe, a socket or the like
		return nil, nil
	}
	file, err := mount.Open(link)
	if err != nil { // closed meanwhile, or stale
		return nil, nil //nolint:nilerr // It is no writer.
	}
	defer file.Close()
	device, err := s.deviceOf(ctx, file)
	if errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE) {
		device = 0 // nothing will be written
	} else if err != nil {
		return nil, err
	}
	s.noteMount(id, device)
	return []uint64{device}, nil
}

// mappedWritable returns the filesystems of a process's shared, writable mappings.
func mappedWritable(maps string) (devices []uint64) {
	for m := range mappings(maps) {
		if m.sharedWritable {
			devices = append(devices, m.device)
		}
	}
	return devices
}
