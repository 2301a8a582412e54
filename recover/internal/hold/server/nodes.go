package server

import (
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// maxNodes bounds those of one connection. The kernel forgets them only when it is short of memory.
const maxNodes = 1 << 18

// nodes holds what the kernel knows by number: the dead daemon's nodes, and those that lookups have added since.
type nodes struct {
	covered atomic.Pointer[[]string]
	// changed is called, with no lock of the table held, when one is lost.
	changed func()
	// first is where our own numbers start, far from any counter or address.
	first uint64

	mu     sync.Mutex
	last   uint64
	byID   map[uint64]*node
	byPath map[string]*node
}

func newNodes(fs Filesystem, changed func()) *nodes {
	first := 1<<62 + rand.Uint64N(1<<20)*ownNodes
	t := &nodes{changed: changed, first: first, last: first, byID: map[uint64]*node{}, byPath: map[string]*node{}}
	t.covered.Store(&fs.Layout.Covered)
	return t
}

// number returns one that no node or handle has had.
func (t *nodes) number() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last++
	return t.last
}

func (t *nodes) get(id uint64) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *nodes) at(path string) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byPath[path]
}

// hides reports whether a path lies under a container's nested mount, which the old mount has lost.
func (t *nodes) hides(path string) bool {
	return slices.ContainsFunc(*t.covered.Load(), func(point string) bool { _, below := within(point, path); return below })
}

// leadsToHidden reports whether moving a path would bring something out from under a nested mount.
func (t *nodes) leadsToHidden(path string) bool {
	return slices.ContainsFunc(*t.covered.Load(), func(point string) bool { _, above := within(path, point); return above })
}

// inherit adds one of the dead daemon's nodes, unless it is known.
func (t *nodes) inherit(found inode, access proc.Access, holders []caller.Identity) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[found.id.ID]; n != nil {
		return n
	}
	n := &node{
		table: t, id: found.id, kind: found.attr.Mode & unix.S_IFMT, name: found.name, lookups: 1,
		legacy: &legacy{attr: found.attr, access: access, holders: holders, writers: found.writers},
	}
	n.lost.Store(found.name.gone || t.hides(found.name.path) || (access == proc.Updates && n.kind != unix.S_IFDIR))
	// A directory keeps its number, or the kernel would take it for removed. A file does not: its
	// cached pages are those of the version that is open, and the name may get another.
	if t.byID[n.id.ID] = n; n.kind == unix.S_IFDIR && !n.lost.Load() && t.byPath[n.name.path] == nil {
		t.byPath[n.name.path] = n
	}
	return n
}

// lookedUp counts a lookup of path. It gives the node that the path has if that is reuse, and otherwise a new one.
func (t *nodes) lookedUp(path string, kind uint32, reuse *node) (*node, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byPath[path]
	if n == nil || n.kind != kind || n.lost.Load() || (n != reuse && kind == unix.S_IFREG) {
		if len(t.byID) >= maxNodes {
			return nil, unix.ENFILE
		}
		if n != nil {
			n.name.gone = true
		}
		t.last++
		n = &node{table: t, id: proc.FUSENode{ID: t.last}, kind: kind, name: name{path: path}}
		t.byID[n.id.ID], t.byPath[path] = n, n
	}
	n.lookups++
	return n, nil
}

// forget drops a node with its last lookup. How many the dead daemon had given is not known, but the kernel returns all at once.
func (t *nodes) forget(forgotten []wire.Forgotten) {
	for _, f := range forgotten {
		t.mu.Lock()
		n := t.byID[f.Node]
		if n != nil {
			n.lookups -= min(f.Lookups, n.lookups)
		}
		dropped := n != nil && n.lookups == 0
		if dropped {
			delete(t.byID, f.Node)
			t.unname(n)
		}
		t.mu.Unlock()
		if dropped {
			n.close()
		}
	}
}

// unname takes nil too. The caller holds mu.
func (t *nodes) unname(n *node) {
	if n != nil && t.byPath[n.name.path] == n {
		delete(t.byPath, n.name.path)
	}
}

func (t *nodes) nameOf(n *node) name {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.name
}

// rename gives one node another name.
func (t *nodes) rename(n *node, to name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	named := t.byPath[n.name.path] == n
	t.unname(n)
	if n.name = to; named && !to.gone && t.byPath[to.path] == nil {
		t.byPath[to.path] = n
	}
}

// removed notes that a path no longer leads to its node.
func (t *nodes) removed(path string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(path)
}

func (t *nodes) remove(path string) {
	if n := t.byPath[path]; n != nil {
		n.name.gone = true
		delete(t.byPath, path)
	}
}

// moved follows a rename, of all that lies below too.
func (t *nodes) moved(from, to string, exchanged bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !exchanged {
		t.remove(to)
	}
	moves := map[*node]string{}
	for old, n := range t.byPath {
		if rest, ok := within(from, old); ok {
			moves[n] = path.Join(to, rest)
		} else if rest, ok := within(to, old); ok && exchanged {
			moves[n] = path.Join(from, rest)
		}
	}
	for n := range moves {
		t.unname(n)
	}
	for n, now := range moves {
		t.remove(now)
		n.name.path, t.byPath[now] = now, n
	}
}

func (t *nodes) all() []*node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byID))
}

// followAll looks for each node that is in use in a new mount.
func (t *nodes) followAll(to *successor) {
	var following sync.WaitGroup
	threads := make(chan struct{}, maxRunning)
	for _, n := range t.all() {
		threads <- struct{}{}
		following.Go(func() {
			defer func() { <-threads }()
			n.followHolders(to)
		})
	}
	following.Wait()
}

func (t *nodes) closeAll() {
	for _, n := range t.all() {
		n.close()
	}
}

// summary is for a Status.
func (t *nodes) summary() (carried, lost []uint64, firstOwn uint64) {
	for _, n := range t.all() {
		if isLost := n.lost.Load(); n.legacy != nil && !isLost {
			carried = append(carried, n.id.ID)
		} else if n.legacy == nil && isLost {
			lost = append(lost, n.id.ID)
		}
	}
	slices.Sort(carried)
	slices.Sort(lost)
	return carried, lost, t.first
}
