package child

import (
	"encoding/gob"
	"io"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/reexec"
	"github.com/csi-medic/csi-medic/internal/sys/resident"
	"github.com/csi-medic/csi-medic/recover/internal/hold/device"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
)

// mostProcessors keeps the runtime small on a large node. One would not do: the table's thread keeps one while it waits.
const mostProcessors = 4

func init() {
	reexec.Hold.TakeOver(func() {
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), mostProcessors))
		unix.Umask(0)                 // each request brings its caller's
		_ = unix.SetNonblock(0, true) // so that Go's poller takes it
		run(os.NewFile(0, "commands"), os.Stdout)
	})
}

// keeper is the child's whole state.
type keeper struct {
	table  *device.Table
	finder device.Finder
	node   server.Node

	// changed is true if a connection's phase has since the last poll. calm fires when none has for a while.
	changed atomic.Bool
	calm    *time.Timer

	sending sync.Mutex
	encoder *gob.Encoder

	mu   sync.Mutex
	kept map[uint64]*kept
}

// calmAfter is when the memory of a burst of work is given back. An idle child would not collect its garbage for minutes.
const calmAfter = 5 * time.Second

// run returns when the monitor has gone.
func run(commands io.Reader, reports io.Writer) {
	k := &keeper{encoder: gob.NewEncoder(reports), kept: map[uint64]*kept{}}
	k.calm = time.AfterFunc(calmAfter, func() {
		debug.FreeOSMemory()
		resident.UnmapProgram()
	})
	k.finder.Kernel = device.AskKernel()
	var err error
	if k.table, err = device.NewTable(k.finder.Kernel); err != nil {
		return
	}
	go k.poll()
	for decoder := gob.NewDecoder(commands); ; {
		var c Command
		if decoder.Decode(&c) != nil {
			return
		}
		k.obey(c)
	}
}

func (k *keeper) obey(c Command) {
	k.mu.Lock()
	if c.Op == Take {
		k.kept[c.ID] = &kept{keeper: k, id: c.ID, filesystem: c.Filesystem.Device}
	}
	one := k.kept[c.ID]
	k.mu.Unlock()
	switch {
	case c.Op == ping:
		k.report(Report{})
	case one == nil: // its end is on the way to the monitor
	case c.Op == Take:
		go one.take(c)
	case c.Op == Wait:
		go one.wait(c)
	case c.Op == LetGo:
		go one.end(c.Cause, c.Detail)
	case c.Op == Prepare:
		one.withServer(func(s *server.Server) { go s.Prepare(c.Path, c.Successor, c.Filesystem.Layout) })
	case c.Op == Resume:
		one.withServer((*server.Server).Resume)
	}
}

func (k *keeper) report(r Report) {
	if r.ID != 0 {
		k.changed.Store(true)
		k.calm.Reset(calmAfter)
	}
	if r.Phase == server.Ended {
		k.mu.Lock()
		delete(k.kept, r.ID)
		k.mu.Unlock()
	}
	k.sending.Lock()
	defer k.sending.Unlock()
	_ = k.encoder.Encode(r) // if the monitor has gone, the commands end too
}

func (k *keeper) all() []*kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.kept))
}

// No event tells that a filesystem has been unmounted, or that a daemon has closed its descriptor and lives on: our copy keeps
// the close from being the last, and to wait on the connection is to be woken by each of its requests. So one system call
// looks at all the queues every pollEvery. A daemon is looked at if a request lies unread, and otherwise at one poll in pollsPerSweep.
const pollEvery, pollsPerSweep = 2 * time.Second, 5

func (k *keeper) poll() {
	var held []*kept
	var connections []*device.Connection
	tick := time.Tick(pollEvery)
	for polls := 1; ; polls++ {
		<-tick
		if k.changed.Swap(false) {
			held, connections = nil, nil
			for _, one := range k.all() {
				if connection := one.held.Load(); connection != nil {
					held, connections = append(held, one), append(connections, connection)
				}
			}
		}
		for i, queue := range k.table.Queues(connections) {
			switch one := held[i]; {
			case one.held.Load() == nil:
			case queue == device.Dropped:
				one.end("", "")
			case queue == device.Unread || polls%pollsPerSweep == 0:
				if connection, open := one.idle(); connection != nil && !open {
					go one.checkDaemons()
				}
			}
		}
	}
}
