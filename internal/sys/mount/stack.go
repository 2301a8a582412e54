package mount

import (
	"slices"
	"strings"
)

// Stack is the mount that a path leads to, with the number of mounts piled at that path.
type Stack struct {
	Entry
	Layers int
	// Stacked is true if the pile comes from more than one call to a driver; see Groups.
	Stacked bool
}

// Visible returns the mounts that their paths lead to, in the table's order. It
// leaves out those that lie under another, at the same path or at one above.
func (t Table) Visible() []Stack {
	tree := newTree(len(t))
	for i := range t {
		tree.add(&t[i])
	}
	stacks := make([]Stack, 0, len(t))
	for i := range t {
		if stack, visible := tree.stack(&t[i]); visible {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

// place is where a mount is attached.
type place struct {
	parent int
	path   string
}

// tree says how mounts hang together.
type tree struct {
	byID map[int]*Entry
	// places counts the mounts at each.
	places map[place]int
}

func newTree(size int) tree { return tree{make(map[int]*Entry, size), make(map[place]int, size)} }

func (t tree) add(e *Entry) {
	if t.byID[e.ID] = e; e.ID != e.Parent {
		t.places[place{e.Parent, e.Path}]++
	}
}

func (t tree) remove(e *Entry) {
	delete(t.byID, e.ID)
	if at := (place{e.Parent, e.Path}); e.ID != e.Parent {
		if t.places[at]--; t.places[at] == 0 {
			delete(t.places, at)
		}
	}
}

// stack describes the pile that has top as its highest mount, unless top is hidden.
func (t tree) stack(top *Entry) (_ Stack, visible bool) {
	if _, covered := t.places[place{top.ID, top.Path}]; covered {
		return Stack{}, false
	}
	stack := Stack{Entry: *top, Layers: 1}
	// Mount IDs are reused, so a table read during churn can hold a cycle.
	for e, steps := top, 0; steps < len(t.byID); steps++ {
		parent, ok := t.byID[e.Parent]
		if !ok || e.Parent == e.ID {
			break
		}
		if parent.Path == top.Path {
			stack.Layers++
			stack.Stacked = stack.Stacked || startsGroup(*top, *parent)
		}
		// A lookup starts at the process's root, and so never enters a mount that was put on top of that.
		if t.shadowed(e, parent) || (e.Path == "/" && top.Path != "/") {
			return Stack{}, false
		}
		e = parent
	}
	return stack, true
}

// shadowed reports whether another child of parent sits on the way down to e.
func (t tree) shadowed(e, parent *Entry) bool {
	for dir := e.Path; len(dir) > len(parent.Path); {
		dir = dir[:max(strings.LastIndexByte(dir, '/'), 1)]
		if _, ok := t.places[place{parent.ID, dir}]; ok && dir != "/" {
			return true
		}
	}
	return false
}

// Pile returns the mounts piled at path, from the top down.
func (t Table) Pile(path string) (pile []Entry) {
	stacks := t.Visible()
	i := slices.IndexFunc(stacks, func(s Stack) bool { return s.Path == path })
	if i < 0 {
		return nil
	}
	for pile = append(pile, stacks[i].Entry); len(pile) < stacks[i].Layers; {
		parent := pile[len(pile)-1].Parent
		pile = append(pile, t[slices.IndexFunc(t, func(e Entry) bool { return e.ID == parent })])
	}
	return pile
}

// Groups cuts a pile, from the top down, into what each call to a driver mounted.
//
// One call may mount several layers, as ceph-csi binds a snapshot's directory over the
// filesystem. A call that is repeated gives the same layers again, so each group starts
// with a mount that is like the top one.
func Groups(pile []Entry) (groups [][]Entry) {
	for _, layer := range pile {
		if last := len(groups) - 1; last >= 0 && !startsGroup(groups[last][0], layer) {
			groups[last] = append(groups[last], layer)
		} else {
			groups = append(groups, []Entry{layer})
		}
	}
	return groups
}

func startsGroup(top, below Entry) bool {
	_, topIsPlaceholder := top.Placeholder()
	_, belowIsPlaceholder := below.Placeholder()
	switch {
	case topIsPlaceholder || belowIsPlaceholder:
		return true
	case top.Device == below.Device:
		return top.Subtree() == below.Subtree() && top.Options == below.Options
	case top.IsNFS(): // another server may export the volume under another name
		return below.IsNFS()
	default:
		return top.Type == below.Type && top.Subtree() == below.Subtree()
	}
}

// TopAt reads the table for the mount that a path of this process leads to.
func TopAt(path string) (Entry, bool) {
	table, _ := ReadTable(OwnTable)
	if pile := table.Pile(Resolve(path)); len(pile) > 0 {
		return pile[0].Copy(), true
	}
	return Entry{}, false
}
