package child

import (
	"encoding/gob"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/device"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
)

// subcommand is the one argument of a child.
const subcommand = "hold-child"

// A child takes the program over here.
func init() {
	if len(os.Args) != 2 || os.Args[1] != subcommand {
		return
	}
	// A signal to the whole process group is for the parent, which first finishes its repairs.
	signal.Ignore(unix.SIGTERM, unix.SIGINT)
	unix.Umask(0) // each request brings its caller's
	go func() {
		run(os.Stdin, os.Stdout)
		os.Exit(0)
	}()
	select {} // the main thread must never be the one that is stuck
}

// keeper is the child's whole state.
type keeper struct {
	table  *device.Table
	finder device.Finder
	pods   proc.Pods

	sending sync.Mutex
	encoder *gob.Encoder

	mu   sync.Mutex
	kept map[uint64]*kept
}

// run returns when the monitor has gone.
func run(commands io.Reader, reports io.Writer) {
	k := &keeper{encoder: gob.NewEncoder(reports), kept: map[uint64]*kept{}}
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

// pollEvery is how soon it is noticed that a filesystem has been unmounted, or that a daemon has closed its
// descriptor and lives on. No event tells: our copy keeps the close from being the last.
const pollEvery = 500 * time.Millisecond

func (k *keeper) poll() {
	for range time.Tick(pollEvery) {
		var held []*kept
		var connections []*device.Connection
		for _, one := range k.all() {
			if connection, open := one.idle(); connection != nil && open {
				held, connections = append(held, one), append(connections, connection)
			} else if connection != nil {
				go one.checkDaemons()
			}
		}
		for i, queue := range k.table.Queues(connections) {
			if queue == device.Dropped {
				held[i].end("", "")
			}
		}
	}
}
