package node

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/app"
)

// Reader is a container that reads one file again and again, and checks every byte.
type Reader struct {
	Way       app.Way
	container *Container
	path      string
}

// StartReader starts a container with the volume at /data. The file holds its [app.Pattern].
func (p *Pod) StartReader(v *Volume, file string, way app.Way, pause time.Duration) Reader {
	p.node.t.Helper()
	r := Reader{way, p.Start(Mount{Volume: v, Path: "/data"}), "/data/" + file}
	must(p.node.t, r.container.StartReader(r.path, way, pause))
	return r
}

// Reads says how it has fared so far. That can wait while a mapping does.
func (r Reader) Reads() app.Reads {
	r.container.t.Helper()
	reads, err := r.container.Reads(r.path)
	must(r.container.t, err)
	return reads
}

// AwaitBlocks waits until it has tried so many more blocks, whatever came of them.
func (r Reader) AwaitBlocks(count int) app.Reads {
	r.container.t.Helper()
	tried := func(reads app.Reads) int { return reads.Right + reads.Wrong + reads.Failed }
	reads := r.Reads()
	want := tried(reads) + count
	Eventually(r.container.t, fmt.Sprintf("the reader by %s to go on", r.Way), func() bool { reads = r.Reads(); return tried(reads) >= want })
	return reads
}

// Suspend stops the container's process until Resume. Its file stays open.
func (r Reader) Suspend() { r.container.Signal(unix.SIGSTOP) }

// Resume follows Suspend.
func (r Reader) Resume() { r.container.Signal(unix.SIGCONT) }

// Stop ends the container, and says how it has fared.
func (r Reader) Stop() app.Reads {
	r.container.t.Helper()
	reads, err := r.container.StopReader(r.path)
	must(r.container.t, err)
	r.container.Kill()
	return reads
}
