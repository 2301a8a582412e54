package filesystem

import (
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/csi-medic/csi-medic/test/control"
)

// Op is a kind of request.
type Op string

// The kinds of request that are counted and can be held up.
const (
	Getattr Op = "getattr" // getattr and statx
	Statfs  Op = "statfs"
	Lookup  Op = "lookup"
	List    Op = "list"   // opendir and readdir
	Read    Op = "read"   // opening to read, read, readlink, access
	Mutate  Op = "mutate" // opening to write, and all that changes anything
	Flush   Op = "flush"  // close and fsync
)

// Faults says how a daemon misbehaves. The zero value is a healthy daemon.
type Faults struct {
	// RecordCallers fills Stats.Callers, which slows the first request of each thread.
	RecordCallers bool
	// Hang leaves requests unanswered after reading them, so that not even
	// SIGKILL frees their callers. They go on once Hang is switched off.
	Hang bool
	// Delay makes answers late.
	Delay time.Duration
	// Errno is the answer to Getattr and Statfs, and to the reading of a file's data if Only names Read.
	Errno syscall.Errno
	// KeepCache lets the kernel serve a file from the pages that it read before the file was opened.
	KeepCache bool
	// LoseWrites acknowledges each write and stores none, as a daemon does that dies before its upload.
	LoseWrites bool
	// AdmitLosses fails the next close of a handle whose writes were lost with ENOSPC, as after an upload that failed.
	AdmitLosses bool
	// Only limits the faults to these kinds of request.
	Only []Op
}

// Stats is what a daemon has seen.
type Stats struct {
	Ops     map[Op]int // requests received
	Hanging int        // requests that hang now
	// Callers holds the kinds of request that each process has made, by PID.
	Callers map[int][]Op
}

// gate is what each request passes. Its exported methods are the control calls.
type gate struct {
	mu      sync.Mutex
	changed *sync.Cond
	faults  Faults
	stats   Stats
	callers callers

	resume  func()
	resumed chan struct{}
}

func newGate(faults Faults) *gate {
	g := &gate{faults: faults, stats: Stats{Ops: map[Op]int{}}, resumed: make(chan struct{})}
	g.resume = sync.OnceFunc(func() { close(g.resumed) })
	g.changed = sync.NewCond(&g.mu)
	return g
}

// pass counts a request, holds it up as told, and returns the error to answer with.
func (g *gate) pass(op Op, thread uint32) fuse.Status {
	g.mu.Lock()
	if g.faults.RecordCallers {
		g.callers.add(thread, op)
	}
	g.stats.Ops[op]++
	g.stats.Hanging++
	for g.faultsFor(op).Hang {
		g.changed.Wait()
	}
	g.stats.Hanging--
	faults := g.faultsFor(op)
	g.mu.Unlock()

	time.Sleep(faults.Delay)
	if op == Read && len(faults.Only) == 0 {
		return fuse.OK
	}
	return fuse.Status(faults.Errno)
}

func (g *gate) keepsCache() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.faults.KeepCache
}

func (g *gate) losesWrites() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.faults.LoseWrites
}

func (g *gate) admitsLosses() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.faults.AdmitLosses
}

func (g *gate) faultsFor(op Op) Faults {
	if len(g.faults.Only) > 0 && !slices.Contains(g.faults.Only, op) {
		return Faults{}
	}
	return g.faults
}

func (g *gate) Set(faults Faults, _ *control.None) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.faults = faults
	g.changed.Broadcast()
	return nil
}

func (g *gate) Stats(_ control.None, stats *Stats) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	*stats = Stats{Ops: maps.Clone(g.stats.Ops), Hanging: g.stats.Hanging, Callers: g.callers.list()}
	return nil
}

func (g *gate) Resume(control.None, *control.None) error {
	g.resume()
	return nil
}
